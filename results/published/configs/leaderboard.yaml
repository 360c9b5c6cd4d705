# Five models at their defaults and without a time limit, on nine tables that forest-plus was not developed on
datasets: [held-bikes, held-computers, held-rain, held-wages, held-tips, held-cover, held-crashes,
           held-incomes, held-storms]
metric: {binary: auc, multiclass: log_loss, regression: rmse}
device: cpu
threads: 1
models: [forest-plus, lightgbm-strong, xgboost-strong, catboost-strong, realmlp]
