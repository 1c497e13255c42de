# A Transformer for a laptop's CPU and a corpus of tens of thousands of pairs. Set data.train and the languages.
vocab: {size: 4000}
model: {encoder_layers: 2, decoder_layers: 2, width: 128, inner: 512, heads: 4, dropout: 0.1}
# The best arm of the ablation in docs/measurements.md. lambda_m suits this model under curriculum.competence=norm.
curriculum: {difficulty: rarity, competence: sqrt, steps: 1500, lambda_w: 0, window: 64, lambda_m: 1.0}
train:
  batch_tokens: 2048
  batch_by_length: false
  micro_batch_tokens: 8192
  max_minutes: 10
  learning_rate: 0.005
  warmup_steps: 50
  muon_momentum: 0.9
  muon_iterations: 3
  weight_decay: 0.1
  validate_every: auto
  checkpoint_every: 500
