# forest-plus at its defaults against three boosters, on twelve more tables that it was developed on
datasets: [dev-diamonds, dev-flights, dev-hotels, dev-power, dev-protein, dev-caravan,
           dev-credit, dev-insurance, dev-jobs, dev-optdigits, dev-pages, dev-pendigits]
device: cpu
models:
  - {model: lightgbm, params: {learning_rate: 0.05, n_estimators: 4000, early_stopping_rounds: 100}}
  - {model: xgboost, params: {learning_rate: 0.05, n_estimators: 4000, early_stopping_rounds: 100}}
  - {model: catboost, params: {n_estimators: 4000, early_stopping_rounds: 100}}
  - forest-plus
