# What the crosses of forest-plus do for a booster, on the large tables where it finds some
datasets: [large-flights, large-census_kdd, large-diabetes130, large-fremtpl2, large-beijing_pm25]
metric: {large-census_kdd: log_loss, large-diabetes130: log_loss, large-fremtpl2: log_loss}
device: cpu
threads: 2
limits: {time: 10m}
models:
  - forest-plus
  - {model: lightgbm-strong, params: {n_estimators: 100000}}
  - {model: lightgbm-strong, label: lightgbm-crossed, encoding: crossed, params: {n_estimators: 100000}}
