# The paper's six models at their defaults, on two whole large tables, with five minutes for each run
datasets: [large-covertype, large-sgemm]
device: cpu
limits: {time: 5m}
models: [lightgbm, xgboost, catboost, mgbdt, node, forest]
