format: 1
title: HIGGS, simulated particle collisions
task: binary
features: 28
classes: [0, 1]  # 1 is signal
split: {train: 8_400_000, valid: 2_100_000, test: 500_000, method: stratified, test_is_last: true}
as_published: true
terms: CC BY 4.0
citation: Baldi, Sadowski and Whiteson, Nature Communications 5:4308, 2014. doi:10.1038/ncomms5308
sources:
  - name: uci-physics  # first, as archive.ics.uci.edu is reported not to resume a cut transfer
    parts: {all: HIGGS.csv}
    files:
      - url: https://mlphysics.ics.uci.edu/data/higgs/HIGGS.csv.gz
        bytes: 2_816_407_858
        sha256: &gz ea302c18164d4e3d916a1e2e83a9a8d07069fa6ebc7771e4c0540d54e593b698
  - name: uci
    parts: {all: HIGGS.csv}
    files:
      - url: https://archive.ics.uci.edu/ml/machine-learning-databases/00280/HIGGS.csv.gz
        bytes: 2_816_407_858
        sha256: *gz
  - name: uci-zip
    parts: {all: HIGGS.csv}
    files:
      - url: https://archive.ics.uci.edu/static/public/280/higgs.zip
  - name: catboost  # may order the rows differently
    format: tsv
    parts: {train: train.tsv, test: test.tsv}
    files:
      - url: https://storage.mds.yandex.net/get-devtools-opensource/250854/higgs.tar.gz
        md5: ad59ba8328a9afa3837d7bf1a0e10e7b
