# What the crosses of forest-plus do for a booster, on the table where they matter most
datasets: [large-flights]
device: cpu
threads: 2
limits: {time: 10m}
models:
  - forest-plus
  - {model: lightgbm-strong, params: {n_estimators: 100000}}
  - {model: xgboost-strong, params: {n_estimators: 100000}}
  - {model: lightgbm-strong, label: lightgbm-crossed, encoding: crossed, params: {n_estimators: 100000}}
  - {model: xgboost-strong, label: xgboost-crossed, encoding: crossed, params: {n_estimators: 100000}}
