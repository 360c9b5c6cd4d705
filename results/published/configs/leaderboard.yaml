# Nine models at their defaults, on twelve real tables that forest-plus was not developed on
datasets: [held-bikes, held-computers, held-rain, held-wages, held-tips, held-cover, held-crashes,
           held-votes, held-incomes, held-storms, held-textures, held-large-lectures]
metric: {binary: auc, multiclass: log_loss, regression: rmse}
device: cpu
threads: 1
limits: {time: 45s}
models: [forest, forest-plus, node, lightgbm-strong, xgboost-strong, catboost-strong, mlp, tabm, realmlp]
