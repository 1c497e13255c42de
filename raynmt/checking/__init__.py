"""The device checks of `raynmt check`. They need only torch and numpy, and run alone as `python -m raynmt.checking`.

`nodes` coordinates them: it lists each node's hardware (`machine`), and starts a process for each rank (`processes`).
Each process (`rank`) compares `kernels` and parallel `layouts` with references, on the inputs in `samples`.
`findings` is the report.
"""
