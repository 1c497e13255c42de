"""The Transformer and the LSTM in plain torch. They know nothing of ranks."""
