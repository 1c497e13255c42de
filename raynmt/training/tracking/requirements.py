"""The packages that a logged model needs. They are found from the source, so no list has to be kept up to date."""

import ast
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

PACKAGE = Path(__file__).parents[2]
TRANSLATOR = "raynmt.translation.translator"
# The translator imports the readers of corpora only for a glossary file, and a request cannot name one.
NOT_SERVED = "raynmt.data"
# torch installs Triton for a GPU, and some platforms have no build of it. Only `raynmt import` reaches transformers.
_OPTIONAL = {"triton", "transformers"}


def _imported_names(node: ast.AST) -> Iterator[str]:
    """The dotted names that the code imports, inside functions too, but not those that only a type checker reads."""
    match node:
        case ast.Import(names=names):
            yield from (each.name for each in names)
        case ast.ImportFrom(module=module, names=names):
            yield from (f"{module}.{each.name}" for each in names)
        case ast.If(test=ast.Name(id="TYPE_CHECKING")) | ast.expr():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _imported_names(child)


def _source_files(name: str) -> list[Path]:
    """The files that run when `name` is imported from raynmt: its module, and each subpackage above that."""
    parts = name.split(".")[1:]
    paths = [PACKAGE.joinpath(*parts[:length]) for length in range(1, len(parts) + 1)]
    return [file for path in paths for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()]


def translation_imports() -> set[str]:
    """The top-level names of the third-party modules that the translator imports, through any of raynmt's own."""
    pending, seen, libraries = [TRANSLATOR], set[Path](), set[str]()
    while pending:
        name = pending.pop()
        if not name.startswith("raynmt."):
            libraries.add(name.partition(".")[0])
        elif not name.startswith(f"{NOT_SERVED}."):
            for file in set(_source_files(name)) - seen:
                seen.add(file)
                pending += _imported_names(ast.parse(file.read_bytes()))
    return libraries - sys.stdlib_module_names - {"raynmt"}


def pip_requirements() -> list[str]:
    """Pinned to the installed versions, without a local label such as `+cpu`, which PyPI does not have."""
    distributions = metadata.packages_distributions()
    names = {name for module in translation_imports() - _OPTIONAL for name in distributions.get(module, [])}
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in sorted(names)]
