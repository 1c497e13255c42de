"""One training step of a model that is spread over processes. It needs torch and numpy, but neither Ray nor a config.

Read `step` first, and then `pipeline`. `layout` says which rank holds what, and `mesh` does all communication.
`buckets` lays out what replicas exchange, for `gradients` and `optimizer_sharding`.
`sampled_softmax` is `loss` over a part of the vocabulary. `mixed_batches` gives each pair its direction's tokens.
`compilation` compiles the step, with `compiled_loss`, and `cuda_graphs` replays it.
`decoding` translates with a model that stays spread over the ranks.
"""
