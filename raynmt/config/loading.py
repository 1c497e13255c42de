"""Reading a config from a recipe or a YAML file, with `KEY=VALUE` overrides."""

import copy
import difflib
import reprlib
from collections.abc import Iterable, Mapping
from importlib import resources

import pydantic
from pydantic_core import ErrorDetails

from raynmt.config.corpus_keys import CORPUS_FORMS, CORPUS_KEYS
from raynmt.config.schema import Config
from raynmt.config.synthetic_keys import SyntheticCorpus, is_synthetic
from raynmt.config.yaml_text import dump_yaml, parse_yaml
from raynmt.errors import InputError
from raynmt.storage.limits import MAX_LINE
from raynmt.storage.location import Location, PathLike
from raynmt.storage.records import JsonObject

_RECIPES = resources.files("raynmt.config") / "recipes"


def recipe_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _RECIPES.iterdir() if file.name.endswith(".yaml"))


def _read_own_keys(source: PathLike) -> JsonObject:
    if str(source) in recipe_names():
        content = (_RECIPES / f"{source}.yaml").read_bytes()
    elif (file := Location.of(source)).exists() and not file.is_folder():
        with file.open() as stream:
            content = bytes(stream.read(MAX_LINE + 1))
    else:
        raise InputError(f"{source} is neither a YAML file nor a recipe. The recipes: {', '.join(recipe_names())}.")
    tree = parse_yaml(content, str(source)) or {}
    if not isinstance(tree, dict):
        raise InputError(f"{source} must hold sections such as `data:` and `train:`.")
    return tree


def _pop_recipe(tree: JsonObject, source: PathLike) -> str | None:
    recipe = tree.pop("recipe", None)
    if recipe is not None and recipe not in recipe_names():
        raise InputError(f"{source}: there is no recipe {recipe}. The recipes: {', '.join(recipe_names())}.")
    return None if recipe is None else str(recipe)


def recipe_of(source: PathLike) -> str | None:
    """The recipe that `source` is, or that it builds on."""
    return str(source) if str(source) in recipe_names() else _pop_recipe(_read_own_keys(source), source)


def read_config_file(source: PathLike) -> JsonObject:
    """The keys of a recipe or a file, merged over those of the recipe that its `recipe` key names."""
    tree = _read_own_keys(source)
    recipe = _pop_recipe(tree, source)
    return _overlay(read_config_file(recipe) if recipe else {}, tree)


def flatten(tree: Mapping[str, object]) -> JsonObject:
    """{"train": {"seed": 1}} -> {"train.seed": 1}. Values below that level stay whole."""
    flat: JsonObject = {}
    for name, value in tree.items():
        if name in Config.model_fields and isinstance(value, Mapping | None):
            flat |= {f"{name}.{key}": inner for key, inner in (value or {}).items()}
        else:
            flat[str(name)] = value
    return flat


def _split_key(key: str) -> list[str]:
    """The keys inside a sweep's space and arms have dots of their own."""
    if key.startswith("sweep.space."):
        return key.split(".", 2)
    return key.split(".", 3 if key.startswith("sweep.arms.") else 5)


def _with_value(node: object, path: list[str], value: object, key: str) -> object:
    """A copy of `node` with `value` at the end of `path`. A number picks a list's item, or adds the next one."""
    if not path:
        return value
    step, *rest = path
    if step.isdecimal() and (isinstance(node, list) or key.startswith(("data.extra.", "data.rules."))):
        items, index = list(node) if isinstance(node, list) else [], int(step)
        if index > len(items):
            raise InputError(f"{key}: that list has {len(items)} items, which are numbered from 0.")
        items[index : index + 1] = [_with_value(items[index] if index < len(items) else None, rest, value, key)]
        return items
    children = node if isinstance(node, dict) else {}
    return children | {step: _with_value(children.get(step), rest, value, key)}


def _overlay(tree: JsonObject, overrides: Mapping[str, object]) -> JsonObject:
    tree = copy.deepcopy(tree)
    for key, value in flatten(overrides).items():
        section, *path = _split_key(key)
        tree[section] = _with_value(tree.get(section), path, value, key)
    return tree


def parse_overrides(arguments: Iterable[str]) -> JsonObject:
    overrides = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals or not key:
            raise InputError(f"Expected KEY=VALUE, as in train.max_steps=100, but got {argument}.")
        overrides[key] = parse_yaml(value, f"The value of {key}")
    return overrides


def _is_unknown_key(problem: ErrorDetails) -> bool:
    """A corpus is validated as each of its forms, and a key of one form is not unknown because another lacks it."""
    is_corpus_key = len(problem["loc"]) > 2 and problem["loc"][-1] in CORPUS_KEYS
    return problem["type"] == "extra_forbidden" and not is_corpus_key


def _explain_unknown_key(problem: ErrorDetails) -> str:
    place, known = [str(part) for part in problem["loc"]], flatten(Config().model_dump())
    key = ".".join(place)
    if len(place) == 1 and isinstance(problem["input"], dict) and problem["input"]:
        key = f"{key}.{next(iter(problem['input']))}"
    close = [name for name in known if name.endswith(f".{place[-1]}")] or difflib.get_close_matches(key, known)
    return f"Unknown key {key}. " + (f"Did you mean {close[0]}?" if close else "See docs/config.md.")


def _explain_synthetic(key: str, place: list[str], problem: ErrorDetails) -> str:
    """`place` is the path of the problem inside the corpus."""
    if problem["type"] == "value_error":
        return f"{key}: {problem['msg'].removeprefix('Value error, ')}."
    if problem["type"] == "extra_forbidden":
        if place[0] in ("weight", "tag"):
            return f"{key} takes no {place[0]}. Give weight and tag to an item of data.extra, or set data.tag."
        return f"{key} has no key {place[0]}. Its keys: {', '.join(SyntheticCorpus.model_fields)}."
    if place[0] == "translate_with":
        return f"{key} needs translate_with: a model, or a list of them for an ensemble."
    return f"{key}.{place[0]}: {problem['msg']}, but got {reprlib.repr(problem['input'])}."


def _explain(problem: ErrorDetails) -> tuple[str, str]:
    """The key that a problem is about, and a message. Pydantic's path also names members of unions, so it is cut."""
    place = [str(part) for part in problem["loc"]]
    key = ".".join(place[: 4 if place[:2] in (["data", "extra"], ["data", "rules"]) else 2])
    if problem["type"] == "extra_forbidden" and len(place) <= 2:
        return key, _explain_unknown_key(problem)
    if place[key.count(".") + 1 :][:1] == ["synthetic"] and key.startswith(("data.train", "data.extra.")):
        return key, _explain_synthetic(key, place[key.count(".") + 2 :], problem)
    if problem["type"] == "value_error":
        return key, problem["msg"].removeprefix("Value error, ") + "."
    if key in ("data.train", "data.valid", "data.test", "quality.trusted") or key.endswith(".corpus"):
        unknown = f" It has no key {place[-1]}." if _is_unknown_key(problem) else ""
        if _is_unknown_key(problem) and is_synthetic({place[-1]: None}):
            unknown = " Only data.train and data.extra can be synthetic."
        return key, f"{key} must be {CORPUS_FORMS}.{unknown}"
    if key == "data.valid_sets" and len(place) > 3 and place[-1] != "[key]":
        entry = "{corpus, source_lang, target_lang, tag}"
        return key, f"data.valid_sets.{place[2]} must be {CORPUS_FORMS}, or else {entry}."
    inside = f" at {place[-1]}" if problem["type"] in ("extra_forbidden", "missing") else ""
    return key, f"{key}: {problem['msg']}{inside}, but got {reprlib.repr(problem['input'])}."


def _to_json(overrides: Mapping[str, object]) -> JsonObject:
    """Callers of the API pass paths and tuples, which become strings and lists."""
    adapter, plain = pydantic.TypeAdapter(object), {}
    for key, value in overrides.items():
        try:
            plain[key] = adapter.dump_python(value, mode="json")
        except ValueError as error:
            raise InputError(f"{key}: {reprlib.repr(value)} cannot be written as YAML.") from error
    return plain


def load_config(source: PathLike | Config, overrides: Mapping[str, object] | None = None) -> Config:
    """`source` is a recipe's name, a YAML file or a config. `overrides` maps dotted keys to values."""
    tree = source.model_dump(mode="json") if isinstance(source, Config) else read_config_file(source)
    tree = _overlay(tree, _to_json(overrides or {}))
    try:
        return Config.model_validate(tree)
    except pydantic.ValidationError as error:
        # A value that fits no member of a union fails once for each. An unknown key is the most useful error.
        messages: dict[str, str] = {}
        for problem in sorted(error.errors(), key=_is_unknown_key, reverse=True):
            messages.setdefault(*_explain(problem))
        raise InputError("\n".join(messages.values())) from None


def settings_of(config: Config) -> JsonObject:
    """Every key of the config, as `section.key`, with its value as JSON holds it."""
    return flatten(config.model_dump(mode="json"))


def keys_in(source: PathLike | Mapping[str, object]) -> set[str]:
    """The keys, as `section.key`, that overrides or the user's own file set. A recipe's keys do not count."""
    if isinstance(source, Mapping):
        return {".".join(key.split(".")[:2]) for key in flatten(source)}
    return set() if str(source) in recipe_names() else keys_in(_read_own_keys(source)) - {"recipe"}


def dump_config(config: Config) -> str:
    return dump_yaml(config.model_dump(mode="json"))
