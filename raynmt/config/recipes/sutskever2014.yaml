# Sutskever, Vinyals and Le 2014, "Sequence to Sequence Learning with Neural Networks", section 3.
# The paper trained on a selected 12M of these pairs, and scored tokenised text.
data:
  train: {dataset: wmt/wmt14, config: fr-en, split: train}
  valid: {dataset: wmt/wmt14, config: fr-en, split: validation}
  test: {dataset: wmt/wmt14, config: fr-en, split: test}
  source_lang: en
  target_lang: fr
quality: {scorer: none}
vocab: {type: word, size: 160000, target_size: 80000, sample: 4000000}
model:
  arch: lstm
  encoder_layers: 4
  decoder_layers: 4
  width: 1000
  tie: none
  dropout: 0.0
  reverse_source: true
  init_range: 0.08
curriculum: {competence: none, deadline: null}
parallel: {stages: 4, softmax_shards: 4}
train:
  optimizer: sgd
  learning_rate: 0.7
  schedule: halving
  warmup_steps: 0
  halve_after_epochs: 5
  halve_every_epochs: 0.5
  max_epochs: 7.5
  batch_sentences: 128
  normalize_by: sentences
  clip_norm: 5
  label_smoothing: 0.0
  log_every: 100
  validate_every: 10000
  checkpoint_every: 10000
decode: {beam: 12, length_penalty: 0.0}
