# forest-plus at half its size, with each ingredient left out in turn. Only validation is reported
datasets: [suite-california, suite-adult, suite-higgs, suite-magic, suite-covertype]
device: cpu
models:
  - {model: forest-plus, label: whole, params: {n_trees: 128}}
  - {model: forest-plus, label: no-members, params: {n_trees: 128, trees_per_member: 128}}
  - {model: forest-plus, label: no-curves, params: {n_trees: 128, embedding_dim: 0}}
  - {model: forest-plus, label: no-scales, params: {n_trees: 128, feature_scaling: false}}
  - {model: forest-plus, label: no-steps, params: {n_trees: 128, start_steps: 0}}
  - {model: forest-plus, label: no-sharp-start, params: {n_trees: 128, start_sharpness: 1}}
  - {model: forest-plus, label: no-sparse-start, params: {n_trees: 128, start_sparsity: 0}}
  - {model: forest-plus, label: no-fast-leaves, params: {n_trees: 128, leaf_pace: 1}}
  - {model: forest-plus, label: no-dropout, params: {n_trees: 128, dropout: 0}}
  - {model: forest-plus, label: no-smoothing, params: {n_trees: 128, label_smoothing: 0}}
  - {model: forest-plus, label: no-average, params: {n_trees: 128, average_decay: 0}}
