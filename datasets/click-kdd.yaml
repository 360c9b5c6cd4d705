format: 1
title: A balanced million rows of the KDD Cup 2012 advertising logs. Not the paper's Click
task: binary
features: [impression, url_hash, ad_id, advertiser_id, depth, position, query_id, keyword_id,
  title_id, description_id, user_id]
categorical: [url_hash, ad_id, advertiser_id, query_id, keyword_id, title_id, description_id,
  user_id]
target: click
classes: [0, 1]
target_is_count: true  # a row stands for several impressions, and counts their clicks
drawn_from: 149_639_105
split: {train: 800_000, valid: 100_000, test: 100_000, method: stratified}
as_published: true
terms: The competition's rules; the logs are Tencent's
citation: KDD Cup 2012, track 2
sources:
  - name: kaggle
    format: tsv
    page: https://www.kaggle.com/c/kddcup2012-track2
    parts: {all: training.txt}
    files:
      - name: training.txt
