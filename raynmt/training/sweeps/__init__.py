"""Sweeps without Ray: their folder, their trials, pruning, and gathering results."""
