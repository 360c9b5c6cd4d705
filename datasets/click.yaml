format: 1
title: Click, a balanced sample of the KDD Cup 2012 advertising logs
task: binary
features: [impression, url_hash, ad_id, advertiser_id, depth, position, query_id, keyword_id,
  title_id, description_id, user_id]
categorical: [url_hash, ad_id, advertiser_id, query_id, keyword_id, title_id, description_id,
  user_id]
target: target
classes: [0, 1]
class_aliases: {-1: 0}  # only the positive label is documented
split: {train: 800_000, valid: 100_000, test: 100_000, test_is_last: true}
as_published: true
terms: None known; the logs are Tencent's
citation: KDD Cup 2012, track 2; sampled by Popov, Morozov and Babenko, arXiv:1909.06312
if_unavailable: The card `click-kdd` draws a similar sample from the competition's own training.txt.
  Its scores cannot be set beside the paper's.
sources:
  - name: node
    header: names
    parts: {all: click.csv}
    files:
      - url: https://www.dropbox.com/s/w43ylgrl331svqc/click.csv?dl=1
