# The LSTM of Sutskever et al. 2014 at a laptop's size, with subwords and a faster optimizer.
# Set data.train and the languages.
recipe: tiny
# With Glorot initialisation the embeddings are so small that the model learns only unigrams for hundreds of steps.
model: {arch: lstm, encoder_layers: 2, decoder_layers: 2, width: 192, reverse_source: true, init_range: 0.25}
curriculum: {lambda_m: 0.2}
train:
  batch_tokens: 1536
  batch_by_length: true
  micro_batch_tokens: 4096
  learning_rate: 0.012
  muon_momentum: 0.95
  muon_iterations: 5
