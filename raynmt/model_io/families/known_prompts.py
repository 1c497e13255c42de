"""The prompts that published translation models were trained with, and the choice of an import's prompt.

Each is the one that its makers' README or model card gives. A wrong prompt gives poor translations and no error.
"""

import dataclasses
import logging
import re
from dataclasses import dataclass
from pathlib import PurePath

from raynmt.model_io.origin import ModelOrigin
from raynmt.model_io.repository import Repository
from raynmt.vocab import prompts
from raynmt.vocab.language_codes import LanguagePair
from raynmt.vocab.prompted import PromptedSource
from raynmt.vocab.prompts import Prompt

log = logging.getLogger(__name__)

PROMPT_FILE = "prompt.json"
"""An export describes its prompt in this file, so that importing the export gives the same model."""

_LINES = "\n{source_language}: {source}\n{target_language}:"
_SPACED_LINES = "\n{source_language}: {source} \n{target_language}:"
_ALMA = "Translate this from {source_language} to {target_language}:" + _LINES
_TOWER = "Translate the following {source_language} source text to {target_language}:"
_FROM_INTO = "Translate the following text from {source_language} into {target_language}."
_HUNYUAN = "Translate the following segment into {target_language}, without additional explanation.\n\n{source}"

DEFAULT_PLAIN = Prompt(_ALMA, chat=False)
DEFAULT_CHAT = Prompt(_FROM_INTO + " Reply with the translation alone.\n{source}", chat=True)

# A pattern for the model's name in lower case, and its prompt. The first that matches is used.
_KNOWN = {
    r"\bx-alma\b": Prompt(_ALMA, chat=True),
    r"\balma\b|\bgemmax2\b": Prompt(_ALMA, chat=False, separator=""),
    r"\beurollm\b.*instruct": Prompt(_TOWER + _SPACED_LINES + " ", chat=True),
    r"\btower-plus\b": Prompt(_TOWER + _LINES + " ", chat=True),
    r"\bsalamandrata\b.*instruct": Prompt(_FROM_INTO + _SPACED_LINES, chat=True),
    r"\blmt-60\b(?!.*base)": Prompt(_FROM_INTO + _LINES + " ", chat=True, disables_thinking=False),
    r"\bseed-x\b": Prompt(
        "Translate the following {source_language} sentence into {target_language}:\n{source} <{target_code}>",
        chat=False,
        separator="",
    ),
    r"\bhunyuan-mt\b": Prompt(
        _HUNYUAN, chat=True, chinese_template="把下面的文本翻译成{target_language}，不要额外解释。\n\n{source}"
    ),
    r"\bhy-mt1\b": Prompt(
        _HUNYUAN,
        chat=True,
        chinese_template="将以下文本翻译为{target_language}，注意只需要输出翻译后的结果，不要额外解释：\n\n{source}",
    ),
    r"\bhy-mt2\b": Prompt(
        "Translate the following text into {target_language}. Note that you should only output the translated result "
        "without any additional explanation:\n\n{source}",
        chat=True,
    ),
}
_TUNED_FOR_CHAT = re.compile(r"instruct|chat|\bit\b")


@dataclass(frozen=True)
class _PromptFile:
    raynmt: Prompt | None = None


def _name(origin: ModelOrigin) -> str:
    """The model's name on the Hub, without its owner, or that of its folder."""
    return PurePath(origin.hub_name or origin.name).name.casefold().replace("_", "-")


def _own_prompt(repository: Repository, origin: ModelOrigin, vocabulary: PromptedSource) -> Prompt | None:
    if repository.has(PROMPT_FILE) and (exported := repository.read(PROMPT_FILE, _PromptFile).raynmt):
        return exported
    chat_template = vocabulary.record.chat_template
    if chat_template and chat_template.takes_language_codes:  # TranslateGemma's template holds the instruction.
        return Prompt(prompts.SOURCE, chat=True)
    return next((prompt for pattern, prompt in _KNOWN.items() if re.search(pattern, _name(origin))), None)


def _is_tuned_for_chat(origin: ModelOrigin, vocabulary: PromptedSource) -> bool:
    """Qwen's base models have a chat template too, but have never learnt to end a turn, and do not stop there."""
    chat_template = vocabulary.record.chat_template
    if chat_template is None or _TUNED_FOR_CHAT.search(_name(origin)):
        return chat_template is not None
    text = prompts.render(Prompt(prompts.SOURCE, chat=True), chat_template, LanguagePair(None, None))
    return vocabulary.end_of_turn(text) in (None, *vocabulary.record.ends)


def choose_prompt(
    repository: Repository, origin: ModelOrigin, vocabulary: PromptedSource, template: str | None, chat: bool | None
) -> Prompt:
    """`template` and `chat` are what the user asked for, if anything."""
    if template is not None:
        if not chat and template.endswith(" "):
            log.warning("The prompt ends with a space. Most models do better if they write that space themselves.")
        return Prompt(template, chat=bool(chat))
    own = _own_prompt(repository, origin, vocabulary)
    if own and chat in (None, own.chat):
        return own
    if own and chat:
        return dataclasses.replace(own, chat=True, separator=None)
    if chat is None:
        chat = _is_tuned_for_chat(origin, vocabulary)
    return DEFAULT_CHAT if chat else DEFAULT_PLAIN
