# The paper's forest with each kind of attention, at equal steps, with a quarter of the trees
datasets: [large-covertype, large-sgemm, large-fremtpl2]
metric: {large-fremtpl2: log_loss}
seeds: [0, 1, 2]
device: cpu
models:
  - model: forest
    label: forest-no-attention
    params: &equal {n_trees: 256, max_steps: 4000, patience: null, validate_every: 500, attention: none}
  - {model: forest, label: forest-sigmoid, params: {<<: *equal, attention: sigmoid}}
  - {model: forest, label: forest-softmax, params: {<<: *equal, attention: softmax}}
