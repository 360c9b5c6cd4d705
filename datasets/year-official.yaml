format: 1
title: YearPredictionMSD, with the publisher's test rows
task: regression
features: 90
split: {train: 370_972, valid: 92_743, test: 51_630, test_is_last: true}
as_published: true
terms: CC BY 4.0
citation: Bertin-Mahieux, Ellis, Whitman and Lamere, The Million Song Dataset, ISMIR 2011
member_sha256:
  YearPredictionMSD.txt: 4b6f8e50235b359e01689ae7fb33ad0f89677e9a15f25f3d6259327a6bb927bb
sources:  # the same in year.yaml and year-official.yaml, so that the two share a download
  - name: uci
    parts: {all: YearPredictionMSD.txt}
    files:
      - url: https://archive.ics.uci.edu/static/public/203/yearpredictionmsd.zip
        bytes: 211_011_981
        sha256: &zip 06f801af323bb7798e800583acce4ea1ed2697ac12c23f4424aea0a7a3d09e11
  - name: uci-legacy
    parts: {all: YearPredictionMSD.txt}
    files:
      - url: https://archive.ics.uci.edu/ml/machine-learning-databases/00203/YearPredictionMSD.txt.zip
        bytes: 211_011_981
        sha256: *zip
  - name: node
    parts: {all: YearPredictionMSD.txt}
    files:
      - url: https://www.dropbox.com/s/l09pug0ywaqsy0e/YearPredictionMSD.txt?dl=1
        bytes: 448_576_698
