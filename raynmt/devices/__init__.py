"""The hardware of one process. This package needs only torch.

`selection` chooses a CPU or a GPU, and explains why a GPU cannot be used. `network` keeps the collectives' sockets on
one interface. `limits` finds the cores and the memory of a container or a batch job. `allocator` tunes malloc, and
reports the peak memory. `garbage` tunes Python's collector.
"""
