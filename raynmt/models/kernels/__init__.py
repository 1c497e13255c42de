"""Fused kernels for training and searching on a CPU. Each is written in C, and has a fallback in torch."""
