"""The Transformer and the LSTM in plain torch. They know nothing of ranks.

`spec` describes a model, and `initialization` builds one from that. `base` says what the engine and the search ask of
any architecture, and `encoder_decoder` what `transformer` and `lstm` share. `ragged` and `packing` lay out sentences,
on the host and on the device. `guided_alignment` is an extra loss on cross-attention, from a batch's `alignment`.
`kernels` has the fused operations.
"""
