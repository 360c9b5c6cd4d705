# forest-plus against the strong LightGBM, on six large tables that it was not developed on
datasets: [held-large-births, held-large-lectures, held-large-children, held-large-searches,
           held-large-injuries, held-large-opinions]
metric: {held-large-children: log_loss, held-large-searches: log_loss}
device: cpu
threads: 2
limits: {time: 5m}
models:
  - constant
  - forest-plus
  - {model: lightgbm-strong, params: {n_estimators: 100000}}
