# forest-plus with each ingredient left out in turn
datasets: [suite-letter, dev-diamonds, suite-adult, suite-higgs, noisy-electricity]
device: cpu
models:
  - {model: forest-plus, label: whole}
  - {model: forest-plus, label: no-members, params: {trees_per_member: 256}}
  - {model: forest-plus, label: no-muon, params: {orthogonal_steps: false}}
  - {model: forest-plus, label: no-decay, params: {weight_decay: 0}}
  - {model: forest-plus, label: no-curves, params: {embedding_dim: 0}}
  - {model: forest-plus, label: no-scales, params: {feature_scaling: false}}
  - {model: forest-plus, label: no-steps, params: {start_steps: 0}}
  - {model: forest-plus, label: no-value-ranks, params: {rank_by_value: false}}
  - {model: forest-plus, label: no-fast-leaves, params: {leaf_pace: 1}}
  - {model: forest-plus, label: no-average, params: {average_decay: 0}}
