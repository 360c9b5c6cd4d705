# Whether tree attention helps: the forest with sigmoid, softmax and none
datasets: [higgs, click, year, microsoft, yahoo, epsilon]
seeds: [0, 1, 2, 3, 4]
models:
  - model: forest
    label: forest-sigmoid
    params: {attention: sigmoid}
  - model: forest
    label: forest-softmax
    params: {attention: softmax}
  - model: forest
    label: forest-no-attention
    params: {attention: none}
