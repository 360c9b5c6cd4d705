format: 1
title: Yahoo! Learning to Rank Challenge, set 1
task: regression
features: 699
group: qid
split: {train: 473_134, valid: 71_083, test: 165_660, method: groups}
as_published: true
terms: Yahoo's agreement, which each user must accept
citation: Chapelle and Chang, Yahoo! Learning to Rank Challenge Overview, PMLR 14:1-24, 2011
member_sha256:
  ltrc_yahoo.tar.bz2: 2d96b587828f5a4d43c508ba7ec3412a760b9be798f69313b38516544a33a6de
  ltrc_yahoo.tgz: d82bcaa8eae8f89db88c87a9fce819ec6fa86dba3fa8b09e531364cc23f916a7
sources:  # only the publisher is fetched from; the others are layouts that --from takes
  - name: huggingface
    page: https://huggingface.co/datasets/YahooResearch/Yahoo-Learning-to-Rank-Challenge
    gated: true
    format: libsvm
    parts: &set1 {train: set1.train.txt, valid: set1.valid.txt, test: set1.test.txt}
    files:
      - url: https://huggingface.co/datasets/YahooResearch/Yahoo-Learning-to-Rank-Challenge/resolve/main/yahoo-ltrc-c14-dataset.tgz
  - name: webscope-c14
    page: &webscope https://webscope.sandbox.yahoo.com/catalog.php?datatype=c
    format: libsvm
    parts: *set1
    files:
      - name: dataset.tgz
  - name: webscope-c14b
    page: *webscope
    format: libsvm
    parts: *set1
    files:
      - name: Webscope_C14B.tgz
  - name: node
    format: tsv
    header: skip
    escaped_tabs: true
    parts: {train: yahoo_set_1_train, valid: yahoo_set_1_validation, test: yahoo_set_1_test}
    files:
      - name: yahoo_set_1_train.gz
      - name: yahoo_set_1_validation.gz
      - name: yahoo_set_1_test.gz
