# The paper's six models with their defaults, on samples of four of its data sets
#
# NODE's default patience suits millions of rows. Here it gets the forest's: 40 epochs or more.
datasets: [suite-higgs, suite-click, suite-year, suite-microsoft]
device: cpu
models:
  - catboost
  - xgboost
  - lightgbm
  - {model: node, params: {patience: 2000}}
  - mgbdt
  - forest
