"""Fused kernels for training on a CPU. Each is C, compiled for this machine, and has a fallback in torch."""
