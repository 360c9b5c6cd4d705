# Tables 2 and 3 of the paper, with its settings
#
# `year` is the split of the paper's own runs; `year-official` that of the rows it copies.
# `encoding: published` matters on Click alone, the only one of these with categories. It lets a
# training row see its own label, so every other config leaves it out.
# Neither source caps the steps or samples the validation rows, so those two limits are lifted.
datasets: [higgs, click, year, year-official, microsoft, yahoo, epsilon]
seeds: [0]
models:
  - model: catboost
    encoding: published
    params: {n_estimators: 2048}
  - model: xgboost
    encoding: published
    params: {n_estimators: 2048}
  - model: lightgbm
    encoding: published
    params: {n_estimators: 100000, early_stopping_rounds: 100}
  - model: node
    encoding: published
    params:
      {n_layers: 1, n_trees: 2048, depth: 6, batch_size: 512, learning_rate: 0.001,
       max_steps: 1000000000, validation_rows: 1000000000}
  - model: mgbdt  # the settings behind its published figures are unknown
    encoding: published
  - model: forest
    encoding: published
    params:
      {n_trees: 1024, depth: 5, attention: sigmoid, batch_size: 512, learning_rate: 0.002,
       max_steps: 1000000000, validation_rows: 1000000000}
