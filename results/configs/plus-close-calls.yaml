# The three ingredients that the five-table ablation does not settle, on twelve other tables
datasets: [dev-diamonds, dev-flights, dev-hotels, dev-power, dev-protein, dev-caravan,
           dev-credit, dev-insurance, dev-jobs, dev-optdigits, dev-pages, dev-pendigits]
device: cpu
models:
  - {model: forest-plus, label: whole}
  - {model: forest-plus, label: no-scales, params: {feature_scaling: false}}
  - {model: forest-plus, label: no-dropout, params: {dropout: 0}}
  - {model: forest-plus, label: no-average, params: {average_decay: 0}}
