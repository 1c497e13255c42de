"""YAML as configs use it: no surprising types, no key given twice, and raynmt's limits on size and nesting."""

import re

import yaml

from raynmt.errors import InputError
from raynmt.storage.limits import MAX_LINE, MAX_NESTING

_MAX_VALUES = 100_000  # After aliases are expanded.


class _Loader(yaml.SafeLoader):
    """Keeps `no`, `on`, `007` and dates as strings. The schema converts those that should be numbers or booleans."""

    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self._depth > MAX_NESTING:
            raise yaml.YAMLError(f"it is nested over {MAX_NESTING} levels deep")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> object:
        _check_nodes(node)
        return super().construct_document(node)


_Loader.yaml_implicit_resolvers = {}
for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"^({_pattern})$"), None)


def _check_nodes(root: yaml.Node) -> None:
    """Walk the document as its aliases expand it, since they can make it exponentially large or cyclic."""
    pending, count = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        count += 1
        if depth > MAX_NESTING or count > _MAX_VALUES:
            raise yaml.YAMLError(f"it has over {MAX_NESTING} levels or {_MAX_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            pending += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise yaml.MarkedYAMLError(problem="a key must be plain text", problem_mark=key.start_mark)
                if key.value in seen:
                    problem = f"the key {key.value} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                pending.append((value, depth + 1))


def parse_yaml(text: str | bytes, origin: str) -> object:
    if len(text) > MAX_LINE:
        raise InputError(f"{origin} has over {MAX_LINE:,} characters, too many for a config. Check the arguments.")
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:  # A wrong `!!type` gives the last three.
        raise InputError(f"{origin} is not valid YAML: {error}") from error


class _Dumper(yaml.SafeDumper):
    """Quotes whatever `_Loader` or any other YAML reader would take for something other than text."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?[0-9.]+[eE][-+]?[0-9]+$"), None)


def dump_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
