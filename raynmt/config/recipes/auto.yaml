# Chooses the vocabulary, the model, its training and the layout for your corpus, time and devices. See docs/training.md.
# Set data.train, the languages and train.max_minutes.
# The layers are T5Gemma's, so that transformers can load the model.
model: {positions: rotary, rotary_base: 100, norm: sandwich, norm_kind: rms, gated_feed_forward: true, activation: swish}
curriculum: {difficulty: rarity, competence: sqrt, lambda_w: 0, window: 64, lambda_m: 1.0}
train:
  auto: true
  max_minutes: 10
  batch_by_length: false
  muon_momentum: 0.9
  muon_iterations: 3
  weight_decay: 0.1
  validate_every: auto
  checkpoint_every: null
  checkpoint_minutes: 2
