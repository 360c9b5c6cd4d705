# forest-plus at its defaults against three boosters, on eleven tables that it was not developed on
datasets: [held-bikes, held-computers, held-rain, held-wages, held-tips, held-cover, held-crashes,
           held-votes, held-incomes, held-storms, held-textures]
device: cpu
models:
  - {model: lightgbm, params: {learning_rate: 0.05, n_estimators: 4000, early_stopping_rounds: 100}}
  - {model: xgboost, params: {learning_rate: 0.05, n_estimators: 4000, early_stopping_rounds: 100}}
  - {model: catboost, params: {n_estimators: 4000, early_stopping_rounds: 100}}
  - forest-plus
