"""Fused kernels, each with a fallback in torch.

`varlen_attention`, `add_norm` and `relu_feed_forward` serve the compiled step, as operators that `operators` registers.
The modules named `*_triton` have the GPU's kernels for those, for the loss and for Muon. The others are for training
and searching on a CPU: they are written in C, which `compiler` builds for the machine.
"""
