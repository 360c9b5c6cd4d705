# forest-plus at its defaults against three boosters, on the ten tables that it was developed on
datasets: [suite-higgs, suite-click, suite-year, suite-microsoft, suite-california, suite-magic,
           suite-electricity, suite-adult, suite-letter, suite-covertype]
seeds: [0, 1, 2]
device: cpu
models:
  - {model: lightgbm, params: {learning_rate: 0.05, n_estimators: 4000, early_stopping_rounds: 100}}
  - {model: xgboost, params: {learning_rate: 0.05, n_estimators: 4000, early_stopping_rounds: 100}}
  - {model: catboost, params: {n_estimators: 4000, early_stopping_rounds: 100}}
  - forest-plus
