"""A logged model's requirements, against import-linter's own reading of the source."""

import sys
from importlib import metadata

import grimp

from raynmt.training.tracking import requirements


def test_a_logged_model_requires_every_library_that_translating_imports():
    graph = grimp.build_graph(
        "raynmt", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )
    for module in graph.find_descendants(requirements.NOT_SERVED):
        graph.remove_module(module)
    imported = graph.find_upstream_modules(requirements.TRANSLATOR)
    libraries = {name for name in imported if not name.startswith("raynmt")} - sys.stdlib_module_names
    assert requirements.translation_imports() >= libraries >= {"torch", "unicode_rbnf"}

    pinned = dict(line.lower().replace("_", "-").split("==") for line in requirements.pip_requirements())
    assert pinned["unicode-rbnf"] == metadata.version("unicode-rbnf")
    assert len(pinned) >= len(libraries - {"triton", "transformers"})
    assert not pinned.keys() & {"ray", "mlflow", "datasets", "optuna", "triton", "transformers"}
    assert "+" not in pinned["torch"]
