# A Transformer for a laptop's CPU and a corpus of tens of thousands of pairs. Set data.train and the languages.
vocab: {size: 4000}
model: {encoder_layers: 2, decoder_layers: 2, width: 128, inner: 512, heads: 4, dropout: 0.1}
# The best arm of docs/liu.md. lambda_m is the pace that suits this model under curriculum.competence=norm.
curriculum: {difficulty: rarity, competence: sqrt, steps: 1500, lambda_w: 0, window: 64, lambda_m: 1.0}
train:
  batch_tokens: 2048
  micro_batch_tokens: 4096
  max_minutes: 10
  learning_rate: 0.005
  warmup_steps: 50
  weight_decay: 0.1
  validate_every: 500
  checkpoint_every: 500
