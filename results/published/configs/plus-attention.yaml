# One member of forest-plus, with and without tree attention in its layers, at equal steps
datasets: [large-covertype, large-sgemm, large-fremtpl2]
metric: {large-fremtpl2: log_loss}
seeds: [0, 1, 2]
device: cpu
models:
  - {model: forest-plus, label: layers-no-attention, params: &one {n_trees: 16, max_steps: 1500}}
  - {model: "studies.layer_variants:AttendingLayers", label: layers-sigmoid, params: *one}
