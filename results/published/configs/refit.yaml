# The runs that refit.again.yaml repeats with a refit: two large tables in time order, and the small ones
datasets: [large-tennis, large-groceries, suite-higgs, suite-click, suite-year, suite-microsoft, suite-california,
           suite-magic, suite-electricity, suite-adult, suite-letter, suite-covertype]
metric: {binary: log_loss, multiclass: log_loss}
device: cpu
threads: 1
models: [forest-plus, lightgbm]
