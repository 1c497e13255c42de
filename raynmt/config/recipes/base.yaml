# Transformer-base for one GPU and up, and a corpus of millions of pairs. Set data.train and the languages.
# These settings follow common practice and the findings of `tiny`. They have not been tuned on a GPU.
vocab: {size: 32000, sample: 2000000}
model: {encoder_layers: 6, decoder_layers: 6, width: 512, inner: 2048, heads: 8, dropout: 0.1}
# Liu et al. found their norm-based curriculum best at this size, which is beyond those in docs/measurements.md.
curriculum: {lambda_m: 1.5}
parallel: {replicas: auto}
train:
  batch_tokens: 32768
  micro_batch_tokens: auto
  max_steps: 50000
  learning_rate: 0.0015
  warmup_steps: 1000
  weight_decay: 0.1
  log_every: 100
  validate_every: 2000
  checkpoint_every: 2000
