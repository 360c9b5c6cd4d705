# forest-plus against the strong LightGBM, without a time limit, on noisy large tables that it was developed on
datasets: [large-census_kdd, large-diabetes130, large-fremtpl2, large-sepsis, large-tennis, large-groceries]
metric: log_loss
device: cpu
threads: 2
models:
  - constant
  - forest-plus
  - {model: lightgbm-strong, params: {n_estimators: 100000}}
