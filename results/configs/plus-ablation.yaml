# forest-plus with each ingredient left out in turn, at a reduced size
datasets: [suite-california, suite-adult, suite-higgs, suite-magic, suite-letter]
device: cpu
models:
  - {model: forest-plus, label: whole, params: &small {n_trees: 64, max_steps: 3000}}
  - {model: forest-plus, label: no-members, params: {<<: *small, trees_per_member: 64}}
  - {model: forest-plus, label: no-muon, params: {<<: *small, orthogonal_steps: false}}
  - {model: forest-plus, label: no-decay, params: {<<: *small, weight_decay: 0}}
  - {model: forest-plus, label: no-curves, params: {<<: *small, embedding_dim: 0}}
  - {model: forest-plus, label: no-scales, params: {<<: *small, feature_scaling: false}}
  - {model: forest-plus, label: no-steps, params: {<<: *small, start_steps: 0}}
  - {model: forest-plus, label: no-value-ranks, params: {<<: *small, rank_by_value: false}}
  - {model: forest-plus, label: no-fast-leaves, params: {<<: *small, leaf_pace: 1}}
  - {model: forest-plus, label: no-dropout, params: {<<: *small, dropout: 0}}
  - {model: forest-plus, label: no-average, params: {<<: *small, average_decay: 0}}
