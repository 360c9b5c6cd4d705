# forest-plus against the strong boosters, on three whole tables in groups or in time order
datasets: [large-tennis, large-groceries, large-sepsis]
metric: log_loss
device: cpu
threads: 2
limits: {time: 5m}
models:
  - forest-plus
  # The time ends a booster, and not its cap on rounds.
  - {model: lightgbm-strong, params: {n_estimators: 100000}}
  - {model: xgboost-strong, params: {n_estimators: 100000}}
  - {model: catboost-strong, params: {n_estimators: 100000}}
