# forest-plus at its defaults against the strong LightGBM, on large tables that it was developed on
datasets: [large-census_kdd, large-diabetes130, large-fremtpl2, large-sepsis,
           large-covertype, large-beijing_pm25, large-sgemm]
metric: {large-census_kdd: log_loss, large-diabetes130: log_loss, large-fremtpl2: log_loss, large-sepsis: log_loss}
device: cpu
threads: 2
limits: {time: 10m}
models:
  - constant
  - forest-plus
  # The time ends a booster, and not its cap on rounds.
  - {model: lightgbm-strong, params: {n_estimators: 100000}}
