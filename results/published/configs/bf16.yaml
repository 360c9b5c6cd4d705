# What bfloat16 products do to accuracy
datasets: [suite-higgs, suite-year, suite-microsoft]
seeds: [0, 1]
device: cpu
models:
  - model: forest
    label: float32
    params: {n_trees: 256, max_steps: 4000, patience: 600}
  - model: forest
    label: bf16
    params: {n_trees: 256, max_steps: 4000, patience: 600, precision: bf16}
