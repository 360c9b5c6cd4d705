# The runs of refit.yaml, trained again with their validation rows
datasets: [large-tennis, large-groceries, suite-higgs, suite-click, suite-year, suite-microsoft, suite-california,
           suite-magic, suite-electricity, suite-adult, suite-letter, suite-covertype]
metric: {binary: log_loss, multiclass: log_loss}
refit: true
device: cpu
threads: 1
models: [forest-plus, lightgbm]
