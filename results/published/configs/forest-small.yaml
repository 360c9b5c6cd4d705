# The paper's forest on nine small tables, with a quarter of the trees
datasets:
  - suite-higgs
  - suite-year
  - suite-microsoft
  - suite-california
  - suite-magic
  - suite-electricity
  - suite-adult
  - suite-letter
  - suite-covertype
device: cpu
models:
  - {model: forest, params: {n_trees: 256, max_steps: 4000}}
