"""The Transformer, the LSTM and the decoder-only language model in plain torch. They know nothing of ranks.

`spec` describes a model, and `initialization` builds one from that. `base` says what the engine and the search ask of
any architecture, and `encoder_decoder` what `transformer` and `lstm` share. `ragged` and `packing` lay out sentences,
on the host and on the device. `guided_alignment` is an extra loss on cross-attention, from a batch's `alignment`.
`decoder_only` has its own attention and layout, in `grouped_attention` and `prompt_packing`. `lora_spec` says what
LoRA adapts, and `frozen_linear` computes such layers. `views` gives a model the special tokens of another direction.
`kernels` has the fused operations.
"""
