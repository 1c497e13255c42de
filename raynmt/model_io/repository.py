"""A published model's files, in a folder or on the Hugging Face Hub. No code of the repository is ever run."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import yaml

from raynmt.errors import InputError
from raynmt.storage.records import JsonObject, Record

_CONFIG_FILES = [
    *("README.md", "config.json", "generation_config.json"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
]
# Each format's single file, and the pattern of its shards. The first format that a repository has is used.
_WEIGHT_FORMATS = {"model.safetensors": "model-*.safetensors", "pytorch_model.bin": "pytorch_model-*.bin"}
_COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class _ShardIndex:
    weight_map: dict[str, str]


@dataclass(frozen=True)
class Repository:
    """`folder` has the configs and the tokenizer. Weights on the Hub are downloaded only by `weight_files`."""

    name: str
    folder: Path
    revision: str | None
    is_on_hub: bool

    @classmethod
    def open(cls, name_or_folder: str, revision: str | None, tokenizer_files: Sequence[str]) -> Repository:
        path = Path(os.path.abspath(os.path.expanduser(name_or_folder)))
        if name_or_folder and path.is_dir():
            if revision is not None:
                raise InputError(f"{path} is a folder, and --revision is for a name on the Hub. Leave it out.")
            return cls(str(path), path, _downloaded_commit(path), is_on_hub=False)
        if path.is_file():
            raise InputError(f"{path} is a file. Name the model's whole folder.")
        folder = download(name_or_folder, revision, [*_CONFIG_FILES, *tokenizer_files])
        return cls(name_or_folder, folder, folder.name, is_on_hub=True)

    def has(self, file: str) -> bool:
        return (self.folder / file).is_file()

    def damaged(self, file: str, problem: object) -> InputError:
        return InputError(f"Cannot use {file} of {self.name}: {problem}. Download or save the model again.")

    def unsupported(self, option: str, value: object) -> InputError:
        """For an option of config.json that would change what the model computes."""
        setting = option if isinstance(value, dict) else f"{option}={json.dumps(value)}"
        advice = "Import the original, unquantized model" if "quantization" in option else "Import another model"
        return InputError(f"config.json of {self.name} sets {setting}, which raynmt does not implement. {advice}.")

    def read_bytes(self, file: str) -> bytes:
        if not self.has(file):
            raise InputError(
                f"{self.name} has no {file}. It must hold a whole model and its tokenizer, "
                "as `save_pretrained` of each writes them."
            )
        return (self.folder / file).read_bytes()

    def parse(self, file: str, value: object, kind: type[Record]) -> Record:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            raise self.damaged(file, error) from error

    def read(self, file: str, kind: type[Record]) -> Record:
        try:
            value = json.loads(self.read_bytes(file))
        except (ValueError, RecursionError) as error:
            raise self.damaged(file, error) from error
        return self.parse(file, value, kind)

    def read_optional(self, file: str) -> JsonObject:
        return self.read(file, JsonObject) if self.has(file) else {}

    def license(self) -> str | None:
        """The licence that the model card's front matter names."""
        card = self.read_bytes("README.md").decode("utf-8-sig", "replace") if self.has("README.md") else ""
        front_matter = re.match(r"\s*---\s*\n(.*?)\n---", card, re.DOTALL)
        try:
            keys = yaml.load(front_matter[1], yaml.BaseLoader) if front_matter else None
        except (yaml.YAMLError, RecursionError):
            return None
        named = (keys.get("license_name") or keys.get("license")) if isinstance(keys, dict) else None
        names = named if isinstance(named, list) else [named]
        return ", ".join(name for name in names if isinstance(name, str)) or None

    def weight_files(self) -> list[str]:
        """The names of the weight files, all of one format. This downloads them if they are on the Hub."""
        for single, shards in _WEIGHT_FORMATS.items():
            index = f"{single}.index.json"
            if self.is_on_hub:
                download(self.name, self.revision, [single, index, shards])
            if self.has(single):
                return [single]
            if self.has(index):
                files = sorted(set(self.read(index, _ShardIndex).weight_map.values()))
                for file in files:
                    if Path(file).name != file or not self.has(file):
                        raise self.damaged(index, f"it names {file}, which is not beside it")
                return files
        raise InputError(f"{self.name} has no weights. It needs {' or '.join(_WEIGHT_FORMATS)}, whole or in shards.")


def _downloaded_commit(folder: Path) -> str | None:
    """The commit that a folder was downloaded from, which the Hub client records in its name or its metadata."""
    note = folder / ".cache/huggingface/download/config.json.metadata"
    commit = note.read_text("utf-8", "replace").partition("\n")[0] if note.is_file() else folder.name
    return commit if _COMMIT.fullmatch(commit) else None


def download(name: str, revision: str | None, patterns: list[str], example: str = "google-t5/t5-small") -> Path:
    """Fetch the matching files into the Hub client's cache, which also serves without a network."""
    import huggingface_hub  # It is slow to import, and most commands never reach the Hub.
    from huggingface_hub import errors

    try:
        return Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=patterns))
    except errors.HFValidationError as error:
        raise InputError(f"{name} is neither a folder nor a name on the Hub, such as {example}.") from error
    except errors.GatedRepoError as error:
        raise InputError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, then log in with `hf auth login`."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"There is no folder {name}, and the Hub has no such model. Check the name. "
            "If the model is private, log in with `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{name} has no revision {revision}. Give --revision a branch, a tag or a commit.") from error
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError, huggingface_hub.utils.httpx.HTTPError) as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if response is not None:
            cause = f"the Hub answered with status {response.status_code}. Check the name and your access"
        elif huggingface_hub.is_offline_mode():
            cause = "HF_HUB_OFFLINE keeps the Hub out of reach. Unset it"
        else:
            cause = "the Hub cannot be reached. Check the network"
        raise InputError(f"Cannot download {name}: {cause}, or name a folder that holds the model.") from error
