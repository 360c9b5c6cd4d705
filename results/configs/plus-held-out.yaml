# forest-plus at its defaults against three boosters, on twelve tables that it was not developed on
datasets: [held-diamonds, held-flights, held-hotels, held-power, held-protein, held-caravan,
           held-credit, held-insurance, held-jobs, held-optdigits, held-pages, held-pendigits]
device: cpu
models:
  - {model: lightgbm, params: {learning_rate: 0.05, n_estimators: 4000, early_stopping_rounds: 100}}
  - {model: xgboost, params: {learning_rate: 0.05, n_estimators: 4000, early_stopping_rounds: 100}}
  - {model: catboost, params: {n_estimators: 4000, early_stopping_rounds: 100}}
  - forest-plus
