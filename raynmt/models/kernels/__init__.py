"""Fused kernels, each with a fallback in torch.

`varlen_attention` and `varlen_triton` serve the compiled step. The others are for training and searching on a CPU: they
are written in C, which `compiler` builds for the machine.
"""
