# The paper's six models, on samples of four of its data sets
#
# All settings are the defaults, but for NODE's logits and the two forests' patience, which suits millions of rows.
# Here both get 1,000 steps: 20 epochs or more.
datasets: [suite-higgs, suite-click, suite-year, suite-microsoft]
device: cpu
models:
  - catboost
  - xgboost
  - lightgbm
  - model: node
    params: {patience: 1000}
    per_dataset: {suite-higgs: {binary_logits: 1}, suite-click: {binary_logits: 1}}
  - mgbdt
  - {model: forest, params: {patience: 1000}}
