"""Marks for tests that need a GPU or Triton, and running Triton's kernels on a CPU."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")


def in_new_process(function, interpret):
    """Triton chooses between its interpreter and its compiler when it is imported, so each needs a process."""
    script = f"import runpy; runpy.run_path({function.__code__.co_filename!r})[{function.__name__!r}]()"
    variables = os.environ | {"TRITON_INTERPRET": str(int(interpret))}
    subprocess.run([sys.executable, "-c", script], env=variables, cwd=Path(__file__).parents[2], check=True)
