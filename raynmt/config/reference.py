"""Prints `docs/config.md` from the schema: `python -m raynmt.config.reference > docs/config.md`."""

import json
import typing

from raynmt.config.schema import Config

_INTRODUCTION = """\
# Config reference

<!-- Generated from raynmt/config/schema.py by `python -m raynmt.config.reference`. -->

A config is a recipe's name or a YAML file. A file may build on a recipe, and `KEY=VALUE` on the command line
overrides one key. Values are YAML, except that `no` and `007` stay text and `3e-4` is a number.
Relative paths start from the working folder. An unknown key is an error, and so is an override that the other
settings leave without effect. A run that is resumed takes the keys that you do not set from its stored config.

```yaml
recipe: tiny
data: {train: [train.en, train.fr], source_lang: en, target_lang: fr}
train: {max_minutes: 30}
```

| Recipe | For |
|---|---|
| `demo` | A generated corpus on 2 stages and 2 softmax shards, offline |
| `auto` | Your corpus on any devices, with [settings chosen](training.md#the-recipe-auto) for `train.max_minutes` |
| `tiny`, `tiny-lstm` | Your corpus on a laptop's CPU, for 10 minutes unless you change `train.max_minutes` |
| `finetune` | Your corpus and a [model to start from](finetuning.md#fine-tuning), in `train.init_from` |
| `base` | Your corpus with Transformer-base on one GPU and up. Never run on a GPU |
| `sutskever2014`, `liu2020-en-de`, `liu2020-zh-en` | The papers' settings, on WMT from the Hugging Face Hub |

The tables give the defaults under any recipe. `raynmt/config/recipes/` has what each recipe changes.
"""


def render() -> str:
    lines = [_INTRODUCTION]
    for name, section in Config():
        lines += [f"## {name}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, field in type(section).model_fields.items():
            is_choice = typing.get_origin(field.annotation) is typing.Literal
            choices = f" One of `{'`, `'.join(typing.get_args(field.annotation))}`." if is_choice else ""
            default = json.dumps(field.default).strip('"')
            lines.append(f"| `{name}.{key}` | `{default}` | {field.description}{choices} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(render(), end="")
