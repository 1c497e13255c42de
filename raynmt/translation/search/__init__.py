"""Searching for translations with a model or an ensemble.

ensemble                      the models as one distribution over the next token
beam, sampling, constrained   the three decoding algorithms, on token ids. `top_k` is their fast selection
generator                     from text to text: encoding, batching and decoding, with `concurrent` batches on a CPU
steering                      an ensemble that also follows a few translated examples of each sentence
alignment                     word alignment from the model's own scores, for postprocessing
terminology, unknown_tokens   searches that force glossary terms, and that avoid `<unk>`
"""
