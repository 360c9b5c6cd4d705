# The attention ablation, on samples, with a quarter of the trees
datasets: [suite-higgs, suite-click, suite-year, suite-microsoft]
seeds: [0, 1, 2, 3, 4]
device: cpu
models:
  - model: forest
    label: forest-sigmoid
    params: {n_trees: 256, max_steps: 4000, patience: 600, attention: sigmoid}
  - model: forest
    label: forest-softmax
    params: {n_trees: 256, max_steps: 4000, patience: 600, attention: softmax}
  - model: forest
    label: forest-no-attention
    params: {n_trees: 256, max_steps: 4000, patience: 600, attention: none}
