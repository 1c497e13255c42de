# A generated corpus on two pipeline stages and two softmax shards. It needs no files and no network.
data: {train: "demo:train", valid: "demo:valid", test: "demo:test", source_lang: en, target_lang: fr}
vocab: {size: 500}
model: {encoder_layers: 2, decoder_layers: 2, width: 64, inner: 256, heads: 4, dropout: 0.0}
curriculum: {lambda_m: 0.5}
parallel: {stages: 2, softmax_shards: 2, device: cpu}
train:
  batch_tokens: 512
  max_steps: 200
  learning_rate: 0.006
  warmup_steps: 20
  log_every: 10
  validate_every: 100
  checkpoint_every: 100
