# One member of forest-plus, for 1,500 steps, with each ingredient changed in turn
datasets: [large-covertype, large-beijing_pm25, large-flights]
device: cpu
models:
  - {model: forest-plus, label: whole, params: &one {n_trees: 16, max_steps: 1500}}
  - {model: forest-plus, label: four-members, params: {<<: *one, n_trees: 64}}
  - {model: "studies.layer_variants:ReluLayers", label: relu-units, params: *one}
  # These two have as many leaves in a layer as the 16 trees of depth 4 have.
  - {model: forest-plus, label: depth-1, params: {<<: *one, stream_depth: 1, stream_trees: 128}}
  - {model: forest-plus, label: depth-2, params: {<<: *one, stream_depth: 2, stream_trees: 64}}
  - {model: forest-plus, label: two-layers, params: {<<: *one, n_layers: 2}}
  - model: forest-plus
    label: one-layer
    params: {<<: *one, n_layers: 1, n_trees: 64, trees_per_member: 64, batch_size: 1024, cooldown: 0.5, crosses: 16}
  - {model: forest-plus, label: no-crosses, params: {<<: *one, crosses: 0}}
  - {model: forest-plus, label: no-curves, params: {<<: *one, embedding_dim: 0}}
  - {model: forest-plus, label: no-muon, params: {<<: *one, orthogonal_steps: false}}
  - {model: forest-plus, label: no-cooldown, params: {<<: *one, cooldown: 0}}
  - {model: forest-plus, label: no-decay, params: {<<: *one, weight_decay: 0}}
  - model: forest-plus
    label: no-scales-jumps-ranks
    params: {<<: *one, feature_scaling: false, start_steps: 0, rank_by_value: false}
