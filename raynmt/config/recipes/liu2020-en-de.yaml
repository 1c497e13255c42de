# Liu, Lai, Wong and Chao 2020, "Norm-Based Curriculum Learning for Neural Machine Translation", on WMT'14 En-De.
data:
  train: {dataset: wmt/wmt14, config: de-en, split: train}
  valid: {dataset: wmt/wmt14, config: de-en, split: validation}
  test: {dataset: wmt/wmt14, config: de-en, split: test}
  source_lang: en
  target_lang: de
  max_length: 200
quality: {scorer: none}
vocab: {size: 32000, target_size: 32000, sample: 2000000}
model: {tie: target, norm: post, activation: swish, dropout: 0.1}
# The paper prints lambda_m 2.5, but its code divides by lambda_m - 1.
curriculum: {c0: 0.01, lambda_m: 1.5, lambda_w: 0.5, deadline: null}
parallel: {replicas: auto}
train:
  optimizer: adam
  learning_rate: 0.0003
  schedule: inverse_sqrt
  warmup_steps: 16000
  batch_tokens: 32000
  max_steps: 100000
  clip_norm: 5
  log_every: 100
  validate_every: 2500
  checkpoint_every: 2500
decode: {beam: 6, length_penalty: 0.6}
