format: 1
title: Epsilon, from the PASCAL Large Scale Learning Challenge
task: binary
features: 2000
classes: [-1, 1]
class_aliases: {0: -1}  # the labels of CatBoost's copy are not documented
split: {train: 320_000, valid: 80_000, test: 100_000, method: stratified}
as_published: true
terms: None known
citation: PASCAL Large Scale Learning Challenge 2008, as normalised in the LIBSVM data collection
sources:
  - name: libsvm
    format: libsvm
    dense: true
    parts: &libsvm {train: epsilon_normalized, test: epsilon_normalized.t}
    files:
      - url: https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary/epsilon_normalized.bz2
        sha256: aff916d4f97f18d286558ca088d2a9f7e1fcee9376539a5aa6ef5b7ef9dfa978
      - url: https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary/epsilon_normalized.t.bz2
        sha256: cb299295ad11e200696eaa3050f5d8cf700eaa9c65e6aa859bda959f8669458b
  - name: libsvm-xz
    format: libsvm
    dense: true
    parts: *libsvm
    files:
      - url: https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary/epsilon_normalized.xz
      - url: https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary/epsilon_normalized.t.xz
  - name: catboost  # may order the rows differently
    format: tsv
    parts: {train: train.tsv, test: test.tsv}
    files:
      - url: https://storage.mds.yandex.net/get-devtools-opensource/250854/epsilon.tar.gz
        md5: 5bbfac403ac673da7d7ee84bd532e973
