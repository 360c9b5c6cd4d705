# The default line-up and the strong boosters, on tables that the forecast was not fitted to
datasets: [held-bikes, held-rain, held-crashes, held-storms]
device: cpu
threads: 1
limits: {time: 2m}
models: [lightgbm, xgboost, catboost, lightgbm-strong, xgboost-strong, forest-plus]
