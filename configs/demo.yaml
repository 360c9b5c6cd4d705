# Both forests and three boosters on the tables of `make demo`, cut down to finish in minutes
datasets: [demo-diamonds, demo-digits, demo-cancer]
models:
  - model: forest
    params: {n_trees: 128, max_steps: 800}
  - model: forest-plus
    params: {n_trees: 64, max_steps: 600}
  - model: lightgbm
    params: {n_estimators: 1000}
  - model: xgboost
    params: {n_estimators: 1000}
  - model: catboost
    params: {n_estimators: 500}
