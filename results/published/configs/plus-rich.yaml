# forest-plus against the strong LightGBM, for two minutes, on large tables with little noise that it was developed on
datasets: [large-covertype, large-beijing_pm25, large-sgemm]
device: cpu
threads: 2
limits: {time: 2m}
models:
  - constant
  - forest-plus
  - {model: lightgbm-strong, params: {n_estimators: 100000}}
