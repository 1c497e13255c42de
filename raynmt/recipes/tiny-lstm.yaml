# The LSTM of Sutskever et al. 2014 at a laptop's size, with subwords and a faster optimizer.
# Set data.train and the languages.
recipe: tiny
model: {arch: lstm, encoder_layers: 2, decoder_layers: 2, width: 256, reverse_source: true}
