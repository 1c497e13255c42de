"""Reading a config from a recipe or a YAML file, with `KEY=VALUE` overrides."""

import copy
import difflib
import re
from collections.abc import Iterable, Mapping
from importlib import resources
from typing import Any

import pydantic
import yaml

from raynmt.config.schema import Config
from raynmt.errors import InputError
from raynmt.storage import Location, PathLike

_RECIPES = resources.files("raynmt") / "recipes"


class _Loader(yaml.SafeLoader):
    """Keeps `no`, `on`, `007` and dates as text; the schema turns text into a number or a flag where it wants one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {}
for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"^({_pattern})$"), None)


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from error


def recipe_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _RECIPES.iterdir() if file.name.endswith(".yaml"))


def _read(source: PathLike) -> dict[str, Any]:
    """A file's keys, laid over those of the recipe that its `recipe` key names."""
    if str(source) in recipe_names():
        content = (_RECIPES / f"{source}.yaml").read_bytes()
    elif (file := Location.of(source)).exists() and not file.is_folder():
        content = file.read_bytes()
    else:
        raise InputError(f"{source} is neither a YAML file nor a recipe. The recipes: {', '.join(recipe_names())}.")
    tree = _parse(content, str(source)) or {}
    if not isinstance(tree, dict):
        raise InputError(f"{source} must hold sections such as `data:` and `train:`.")
    parent = tree.pop("recipe", None)
    if parent is not None and parent not in recipe_names():
        raise InputError(f"{source}: there is no recipe {parent}. The recipes: {', '.join(recipe_names())}.")
    return _overlay(_read(parent) if parent else {}, tree)


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """{"train": {"seed": 1}} -> {"train.seed": 1}. Values below that level stay whole."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if name in Config.model_fields and isinstance(value, Mapping | None):
            flat |= {f"{name}.{key}": inner for key, inner in (value or {}).items()}
        else:
            flat[str(name)] = value
    return flat


def _overlay(tree: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    tree = copy.deepcopy(tree)
    for key, value in flatten(overrides).items():
        # The keys inside a sweep's space and arms have dots of their own.
        *parents, leaf = key.split(".", 2 if key.startswith("sweep.space.") else 3)
        node = tree
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        node[leaf] = value
    return tree


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    overrides = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals or not key:
            raise InputError(f"Expected KEY=VALUE, as in train.max_steps=100, but got {argument}.")
        overrides[key] = _parse(value, f"The value of {key}")
    return overrides


def _explain(error: pydantic.ValidationError) -> str:
    known = flatten(Config().model_dump())
    messages: dict[str, str] = {}
    # A value that fits no member of a union fails once for each; an unknown key among those says most.
    for problem in sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden"):
        place = [str(part) for part in problem["loc"]]
        key = ".".join(place[:2])
        if problem["type"] == "extra_forbidden" and len(place) <= 2:
            if len(place) == 1 and isinstance(problem["input"], dict) and problem["input"]:
                key = f"{key}.{next(iter(problem['input']))}"
            close = [name for name in known if name.endswith(f".{place[-1]}")] or difflib.get_close_matches(key, known)
            message = f"Unknown key {key}. " + (f"Did you mean {close[0]}?" if close else "See docs/config.md.")
        elif problem["type"] == "value_error":
            message = problem["msg"].removeprefix("Value error, ") + "."
        elif key in ("data.train", "data.valid", "data.test"):
            message = f"{key} must be [source file, target file], one file, or {{dataset, config, split, revision}}."
        else:
            inside = f" at {place[-1]}" if problem["type"] in ("extra_forbidden", "missing") else ""
            message = f"{key}: {problem['msg']}{inside}, but got {problem['input']!r}."
        messages.setdefault(key, message)
    return "\n".join(messages.values())


def load_config(source: PathLike | Config, overrides: Mapping[str, Any] | None = None) -> Config:
    tree = source.model_dump(mode="json") if isinstance(source, Config) else _read(source)
    # Programs pass paths and tuples, which a round trip through JSON's types makes plain.
    plain = pydantic.TypeAdapter(dict[str, Any]).dump_python(dict(overrides or {}), mode="json")
    try:
        return Config.model_validate(_overlay(tree, plain))
    except pydantic.ValidationError as error:
        raise InputError(_explain(error)) from None


class _Dumper(yaml.SafeDumper):
    """Quotes whatever `_Loader` or any other YAML reader would take for something other than text."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?[0-9.]+[eE][-+]?[0-9]+$"), None)


def dump_config(config: Config) -> str:
    return yaml.dump(config.model_dump(mode="json"), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
