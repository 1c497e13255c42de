"""A language model's prompt: a template, and its text for one pair of languages."""

import re
from dataclasses import dataclass

from raynmt.config.languages import base_language, language_of
from raynmt.errors import InputError
from raynmt.storage.records import JsonObject
from raynmt.vocab.chat_template import ChatTemplate
from raynmt.vocab.language_codes import LanguagePair, full_code, full_name

SOURCE = "{source}"
_FIELD = re.compile(r"\{(\w+)\}")
_LANGUAGE_FIELDS = ("source_language", "target_language", "source_code", "target_code")
# They stand for the two texts in a chat. A template that escapes a text or changes its case would alter them.
_SOURCE_PROBE, _ANSWER_PROBE = "Source\ue000<\"'é&\\>end", "Answer\ue000end"


@dataclass(frozen=True)
class Prompt:
    """`template` has `{source}`, and perhaps the languages. Under `chat` it is the user's turn."""

    template: str
    chat: bool
    separator: str | None = None
    """What the model writes before its translation. None is a space in plain text, and the template's own in a chat."""
    chinese_template: str | None = None
    """It replaces `template` where either language is Chinese, and names the languages in Chinese."""
    disables_thinking: bool = True
    """Whether the chat template is given `enable_thinking=False`, which makes Qwen3 answer at once."""

    def check(self) -> None:
        fields = _FIELD.findall(self.template)
        if unknown := [field for field in fields if field not in ("source", *_LANGUAGE_FIELDS)]:
            known = ", ".join(f"{{{field}}}" for field in ("source", *_LANGUAGE_FIELDS))
            raise InputError(f"The prompt has {{{unknown[0]}}}, which raynmt does not fill in. It knows {known}.")
        if fields.count("source") != 1:
            raise InputError(f"The prompt must have {SOURCE} once, and has it {fields.count('source')} times.")
        if re.search("[\0\ud800-\udfff]", self.template):  # Python reads an argument that is not UTF-8 as surrogates.
            raise InputError("The prompt is not valid text. Give it in UTF-8, without NUL characters.")
        if not self.chat and self.template.endswith(SOURCE):
            raise InputError(
                f"The prompt ends with {SOURCE}, so the model cannot tell where the source ends. "
                "Add text after it, such as '\\n{target_language}:', or give --chat."
            )

    def names_languages(self, chat_template: ChatTemplate | None) -> bool:
        """Whether the prompt's text depends on the languages."""
        has_codes = self.chat and chat_template is not None and chat_template.takes_language_codes
        return has_codes or any(field in _LANGUAGE_FIELDS for field in _FIELD.findall(self.template))


@dataclass(frozen=True)
class PromptText:
    """The model reads `before`, the source and `after`. It writes `separator`, the translation and an end token."""

    before: str
    after: str
    separator: str | None
    """None if neither the prompt nor the chat template says."""
    message: str
    """The template with its languages filled in."""
    closing: str = ""
    """What the chat template puts after an answer."""


def _language(side: str, languages: LanguagePair) -> str:
    language: str | None = getattr(languages, side)
    if language is None or language_of(language) is None:
        problem = f"there is no language {language}" if language else "none is given"
        raise InputError(
            f"The model's prompt names the {side} language, but {problem}. Give a code such as en or fr, "
            "or import the model with a --prompt that spells the name out."
        )
    return language


def _message(prompt: Prompt, languages: LanguagePair) -> str:
    template, locale = prompt.template, "en"
    if prompt.chinese_template and "zh" in {base_language(each or "") for each in vars(languages).values()}:
        template, locale = prompt.chinese_template, "zh"

    def fill(field: re.Match[str]) -> str:
        side, _, form = field[1].partition("_")
        if not form:
            return SOURCE
        language = _language(side, languages)
        return full_name(language, locale) if form == "language" else language_of(language) or language

    return _FIELD.sub(fill, template)


def _user_turn(text: str, chat_template: ChatTemplate, languages: LanguagePair) -> JsonObject:
    if not chat_template.takes_language_codes:
        return {"role": "user", "content": text}
    codes = {f"{side}_lang_code": full_code(_language(side, languages)) for side in ("source", "target")}
    return {"role": "user", "content": [{"type": "text", **codes, "text": text}]}


def render(prompt: Prompt, chat_template: ChatTemplate | None, languages: LanguagePair) -> PromptText:
    message = _message(prompt, languages)
    if not prompt.chat:
        before, _, after = message.partition(SOURCE)
        return PromptText(before, after, prompt.separator, message)
    if chat_template is None:
        raise InputError("The model has no chat template. Import it with --no-chat.")

    turn = _user_turn(message.replace(SOURCE, _SOURCE_PROBE), chat_template, languages)
    options = {"enable_thinking": False} if prompt.disables_thinking else {}
    question = chat_template.render([turn], add_generation_prompt=True, **options)
    if question.count(_SOURCE_PROBE) != 1 or "\0" in question:
        raise InputError("The model's chat template alters or repeats the user's text. Import it with --no-chat.")
    before, _, after = question.partition(_SOURCE_PROBE)
    if after.rstrip().endswith("<think>"):  # The template of a reasoning model opens its thoughts itself.
        after += "\n</think>\n\n"

    answer: JsonObject = {"role": "assistant", "content": _ANSWER_PROBE}
    whole = chat_template.render([turn, answer], add_generation_prompt=False, **options)
    up_to_answer, _, closing = whole.partition(_ANSWER_PROBE)
    between = up_to_answer.removeprefix(question)
    separator = between if between.isspace() else ""
    return PromptText(before, after, separator if prompt.separator is None else prompt.separator, message, closing)
