"""How one model is spread over processes, on torch.distributed alone."""
