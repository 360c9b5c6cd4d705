# Tables 2 and 3 of: Chen, "Attention augmented differentiable forest for tabular data",
# arXiv:2010.02921, and the best figures published on its splits.
# No figure here was measured by this project.
format: 1
source: Chen, arXiv:2010.02921

# A figure is filed under the split that it was measured on, by the name of that split's card.
# The paper has one Year column, which holds figures from two splits.
splits:
  higgs: {metric: error, decimals: 4, test_rows: 500000}
  click: {metric: error, decimals: 4, test_rows: 100000, encoding: published}
  year: {metric: mse, decimals: 2, test_rows: 103069}
  year-official: {metric: mse, decimals: 2, test_rows: 51630}
  microsoft: {metric: mse, decimals: 4, test_rows: 241521}
  yahoo: {metric: mse, decimals: 4, test_rows: 165660}
  epsilon: {metric: error, decimals: 4, test_rows: 100000}

# `settings` are those that the paper states, or that the code behind a row used. For all else it
# says that defaults were kept. Each of `free` may be changed without making it another model.
models:
  catboost: {name: CatBoost, settings: {n_estimators: 2048}}
  xgboost: {name: XGBoost, settings: {n_estimators: 2048}}
  lightgbm: {name: LightGBM, settings: {n_estimators: 100000, early_stopping_rounds: 100}}
  node: {name: NODE, free: [kernel, max_steps, validation_rows]}
  mgbdt: {name: mGBDT}
  forest:
    name: QuantumForest
    settings: {n_trees: 1024, batch_size: 512, learning_rate: 0.002}
    free: [kernel, max_steps, validation_rows]

tables:
  - number: 2
    measure: test
    figures:
      catboost: {higgs: 0.2434, click: 0.3438, year-official: 80.68, microsoft: 0.5587, yahoo: 0.5781, epsilon: 0.1119}
      xgboost: {higgs: 0.2600, click: 0.3461, year-official: 81.11, microsoft: 0.5637, yahoo: 0.5756, epsilon: 0.1144}
      lightgbm: {higgs: 0.2291, click: 0.3322, year: 76.25, microsoft: 0.5587, yahoo: 0.5576, epsilon: 0.1160}
      node: {higgs: 0.2412, click: 0.3309, year-official: 77.43, microsoft: 0.5584, yahoo: 0.5666, epsilon: 0.1043}
      mgbdt: {higgs: OOM, click: OOM, year-official: 80.67, microsoft: OOM, yahoo: OOM, epsilon: OOM}
      forest: {higgs: 0.2467, click: 0.3309, year: 74.02, microsoft: 0.5568, yahoo: 0.5656, epsilon: 0.1048}
    best:
      higgs: {figure: 0.2101, source: "tuned NODE, arXiv:1909.06312"}
      click: {figure: 0.3281, source: "DANet-32, arXiv:2112.02962"}
      year: {figure: 74.02, source: "QuantumForest, arXiv:2010.02921"}
      year-official: {figure: 75.93, source: "DANet-32, arXiv:2112.02962"}
      microsoft: {figure: 0.5544, source: "tuned XGBoost, arXiv:1909.06312"}
      yahoo: {figure: 0.5412, source: "tuned XGBoost, mean of 15 seeds in yandex-research/rtdl-revisiting-models"}
      epsilon: {figure: 0.1018, source: "FT-Transformer, mean of 15 seeds in yandex-research/rtdl-revisiting-models"}
    caveats:
      - about: [catboost, xgboost, node, mgbdt]
        text: Copied from the NODE paper (arXiv:1909.06312), not run by the author.
      - about: [click]
        text: >-
          The published encoding lets a training row see its own label. If the file's ids were read
          as numbers, it did nothing at all.
      - about: [year, year-official]
        text: >-
          The paper prints these two splits as one column. Shuffling puts an artist on both sides
          and is easier: NODE scores 73.70 on shuffled rows and 77.51 on the official test. So 74.02
          is about level with NODE, not 3.4 ahead.
      - about: [epsilon]
        text: The paper's text names QuantumForest the winner here; its table has NODE ahead.
      - about: [forest]
        text: >-
          The released code differs from the paper: its attention gets no gradient, and a tree's
          leaf weights do not sum to 1. Which code gave this row is unknown. Ours follows the
          equations. The paper has no run without attention.
      - text: >-
          One test error has a standard error of 0.0006 on higgs, 0.0015 on click and 0.0010 on
          epsilon, so several of the gaps are ties.

  - number: 3
    measure: peak_memory_mb
    figures:
      catboost: {higgs: 5234, click: 388, year: 985, microsoft: 1282, yahoo: 3268, epsilon: 11481}
      xgboost: {higgs: 8860, click: 590, year: 1435, microsoft: 3376, yahoo: 9555, epsilon: 22958}
      lightgbm: {higgs: 4503, click: 399, year: 905, microsoft: 1244, yahoo: 3093, epsilon: 14336}
      forest: {higgs: 3857, click: 2660, year: 2971, microsoft: 3118, yahoo: 4060, epsilon: 7024}
    caveats:
      - text: >-
          The paper does not say how it measured memory. Ours is the peak resident memory of the
          whole run, with a lean input path for every model, and much of a difference may lie there.
