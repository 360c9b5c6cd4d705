# TabM takes minutes on a CPU for a few thousand rows, so it runs on one small table of each task
datasets: [held-rain, held-tips, held-incomes]
metric: {binary: auc, multiclass: log_loss, regression: rmse}
device: cpu
threads: 1
models: [tabm]
