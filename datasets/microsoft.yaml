format: 1
title: MSLR-WEB10K, Fold1, relevance of web pages to queries
task: regression
features: 136
group: qid
# Fold1's train is cut in two by whole queries, so those two counts are near, not exact.
# Its vali.txt is left out, as in the published runs.
split: {train: 580_539, valid: 142_873, test: 241_521, method: groups}
as_published: true
terms: Microsoft's agreement, at https://www.microsoft.com/en-us/research/project/mslr/
citation: Qin and Liu, Introducing LETOR 4.0 Datasets, arXiv:1306.2597
member_sha256:
  Fold1/train.txt: 6eb3fae4e1186e1242a6520f53a98abdbcde5b926dd19a28e51239284b1d55dc
  Fold1/test.txt: 33fe002374a4fce58c4e12863e4eee74745d5672a26f3e4ddacc20ccfe7d6ba0
sources:
  - name: microsoft  # needs a browser
    page: https://www.microsoft.com/en-us/research/project/mslr/
    format: libsvm
    dense: true
    parts: &fold1 {train: Fold1/train.txt, test: Fold1/test.txt}
    files:
      - name: MSLR-WEB10K.zip
        bytes: 1_234_144_912
        sha256: &zip 2902142ea33f18c59414f654212de5063033b707d5c3939556124b1120d3a0ba
  - name: zip-mirror  # unofficial, but held to the checksum of Microsoft's own file
    format: libsvm
    dense: true
    parts: *fold1
    files:
      - url: https://storage.googleapis.com/personalization-takehome/MSLR-WEB10K.zip
        bytes: 1_234_144_912
        sha256: *zip
  - name: catboost  # orders the rows of a query differently
    format: tsv
    parts: {train: train.tsv, test: test.tsv}
    files:
      - url: https://storage.mds.yandex.net/get-devtools-opensource/233854/msrank.tar.gz
        md5: 34fee225d02419adc106581f4eb36f2e
  - name: catboost-benchmarks
    format: libsvm
    dense: true
    parts: {train: MSRank/train.txt, test: MSRank/test.txt}
    files:
      - url: https://storage.mds.yandex.net/get-devtools-opensource/471749/msrank.tar.gz
  - name: node
    format: tsv
    header: skip
    escaped_tabs: true
    parts: {train: msrank_train.tsv, test: msrank_test.tsv}
    files:
      - url: https://www.dropbox.com/s/izpty5feug57kqn/msrank_train.tsv?dl=1
      - url: https://www.dropbox.com/s/tlsmm9a6krv0215/msrank_test.tsv?dl=1
  - name: mlnet  # may order the features differently
    format: tsv
    header: optional
    parts: {train: MSLRWeb10KTrain720kRows.tsv, test: MSLRWeb10KTest240kRows.tsv}
    files:
      - url: https://aka.ms/mlnet-resources/benchmarks/MSLRWeb10KTrain720kRows.tsv
      - url: https://aka.ms/mlnet-resources/benchmarks/MSLRWeb10KTest240kRows.tsv
