"""Rendering a checkpoint's chat template as transformers does. It is a stranger's Jinja, so it runs in a sandbox."""

import datetime
import json
import re
from dataclasses import dataclass
from typing import Any, NoReturn

from raynmt.errors import InputError
from raynmt.storage.records import JsonObject

_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@dataclass(frozen=True)
class ChatTemplate:
    jinja: str
    special_tokens: dict[str, str]
    """The variables such as `bos_token`."""
    date: datetime.date
    """What the template takes for today. It is the day of the import, so that a resumed run has the same prompt."""

    @property
    def takes_language_codes(self) -> bool:
        """Whether the user's turn is TranslateGemma's record of a text and two codes."""
        return "source_lang_code" in self.jinja

    def render(self, messages: list[JsonObject], **variables: object) -> str:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_refuse, strftime_now=self.date.strftime)
        # transformers' own block `generation` only marks the answer, and changes no text.
        jinja = _GENERATION_TAG.sub(lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", self.jinja)
        try:
            return environment.from_string(jinja).render(
                messages=messages, tools=None, documents=None, **self.special_tokens, **variables
            )
        except Exception as error:  # A template can raise anything.
            raise InputError(
                f"The model's chat template fails: {str(error).rstrip('.')}. Check the languages, "
                "or import the model with --no-chat and a --prompt."
            ) from error
