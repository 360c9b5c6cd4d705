# The paper's table on samples, within an hour: first `qfbench download --rows 20000`
#
# The time limit keeps the promise on a slow machine: 42 runs train for at most 49 minutes. A run
# that meets it is scored at its best so far, and flagged in the tables.
datasets:
  - higgs-sample
  - click-sample
  - year-sample
  - year-official-sample
  - microsoft-sample
  - yahoo-sample
  - epsilon-sample
seeds: [0]
limits: {time: 70s}
models:
  - model: catboost
    params: {n_estimators: 2048}
  - model: xgboost
    params: {n_estimators: 2048}
  - lightgbm
  - model: node
    params: {max_steps: 3000, patience: 1000}
  - mgbdt
  - model: forest
    params: {max_steps: 4000, patience: 1000}
