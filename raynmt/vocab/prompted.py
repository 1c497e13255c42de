"""A language model's vocabularies: one tokenizer, which encodes a source inside the prompt, and a target after it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from raynmt.errors import InputError
from raynmt.models.ragged import Ragged
from raynmt.models.spec import SpecialTokens
from raynmt.vocab import prompts
from raynmt.vocab.chat_template import ChatTemplate
from raynmt.vocab.language_codes import LanguagePair
from raynmt.vocab.prompts import Prompt, PromptText
from raynmt.vocab.tokenizer import SpecialIds, Vocabulary
from raynmt.vocab.tokenizer_record import is_spare
from raynmt.vocab.whole_tokenizer import Frame, WholeTokenizer, load_tokenizer


@dataclass(frozen=True)
class EncodedPrompt:
    """The prompt for one pair of languages."""

    text: PromptText
    start: tuple[int, ...]
    """The tokens that the tokenizer adds before the text, such as BOS."""
    source: Frame
    target: Frame
    eos: int
    other_ends: tuple[int, ...]

    def tokens(self, pad: int) -> SpecialTokens:
        *suffix, last = self.source.suffix
        prefix = (*self.start, *self.source.prefix)
        return SpecialTokens(pad, self.eos, last, tuple(suffix), prefix, other_ends=self.other_ends)


@dataclass(frozen=True)
class PromptedRecord:
    """The stored form of both sides' vocabularies."""

    pieces: list[str]
    """One for each row of the embedding."""
    special: tuple[int, ...]
    """The tokens that only a prompt may spell. Some may have no row."""
    pad: int
    unknown: int | None
    start: tuple[int, ...]
    """What the tokenizer adds before a plain text."""
    ends: tuple[int, ...]
    """The published end tokens. The first ends a plain text."""
    chat_template: ChatTemplate | None
    prompt: Prompt
    encoded: EncodedPrompt | None
    """None until the languages that the prompt names are known."""
    other_files: dict[str, bytes]
    """The tokenizer's other published files, which are kept only to be exported."""
    tokenizer_json: msgspec.Raw


class PromptedVocabulary(Vocabulary):
    """What the sides share. A subclass says in which frame it encodes a text."""

    suffix = ".prompted"

    def __init__(self, stored: bytes) -> None:
        try:
            self.record = record = msgspec.json.decode(stored, type=PromptedRecord)
        except msgspec.DecodeError as error:
            raise ValueError(str(error)) from error
        named = (record.pad, record.unknown or 0, *record.ends)
        if not record.ends or min(named) < 0 or max(named) >= len(record.pieces):
            raise ValueError("a special token has no piece")
        eos = record.encoded.eos if record.encoded else record.ends[0]
        # A byte-level tokenizer has no unknown token. Padding stands in for it, since no text becomes that either.
        unk = record.pad if record.unknown is None else record.unknown
        super().__init__(stored, record.pieces, SpecialIds(record.pad, eos, unk), tags={})

    @cached_property
    def tokenizer(self) -> WholeTokenizer:
        return load_tokenizer(bytes(self.record.tokenizer_json), self.record.special, self.record.unknown)

    @property
    def prompt(self) -> EncodedPrompt:
        if self.record.encoded is None:
            raise InputError(
                "The model's prompt names the languages, and it was imported without them. Give "
                "--source-lang and --target-lang, or fine-tune it with data.source_lang and data.target_lang."
            )
        return self.record.encoded

    @property
    def prompt_text(self) -> str:
        """All that the model reads, with its special tokens spelt out, and `{source}` in the source's place."""
        start = "".join(self.pieces[token] for token in self.prompt.start)
        return start + self.prompt.text.before + prompts.SOURCE + self.prompt.text.after

    @property
    def tokens(self) -> SpecialTokens:
        """The ids around a pair. Until there is a prompt, nothing can be encoded, and these only stand in."""
        pad, eos, prompt = self.special_ids.pad, self.special_ids.eos, self.record.encoded
        return prompt.tokens(pad) if prompt else SpecialTokens(pad, eos, decoder_start=eos, source_suffix=(eos,))

    @property
    def suppressed_ids(self) -> list[int]:
        spare = (token for token, piece in enumerate(self.pieces) if is_spare(piece))
        special = (token for token in self.record.special if token < len(self))
        return sorted({*special, *spare} - {self.prompt.eos, *self.prompt.other_ends})

    @cached_property
    def for_target(self) -> Vocabulary:
        return PromptedTarget(self.stored)

    @cached_property
    def for_words(self) -> Vocabulary:
        return PromptedWords(self.stored)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids).strip()

    def _encode_after(self, frame: Frame, sentences: Sequence[str]) -> Ragged:
        """An empty sentence has no tokens, not even the space that would come before its first word."""
        rows = self.tokenizer.encode_within(frame, sentences)
        return Ragged.of([row if sentence else [] for sentence, row in zip(sentences, rows, strict=True)])


class PromptedSource(PromptedVocabulary):
    """A source's ids also spell the edges of the prompt that BPE may join to it, such as a space and a line feed."""

    @classmethod
    def of(cls, record: PromptedRecord) -> PromptedSource:
        return cls(msgspec.json.encode(record))

    def _encode(self, sentences: Sequence[str]) -> Ragged:
        return Ragged.of(self.tokenizer.encode_within(self.prompt.source, sentences))

    def decode(self, ids: Sequence[int]) -> str:
        frame = self.prompt.source
        return super().decode(ids).removeprefix(frame.lead.strip()).removesuffix(frame.trail.strip()).strip()

    def with_prompt(self, prompt: Prompt) -> PromptedSource:
        """The prompt is not encoded yet: see `for_languages`."""
        prompt.check()
        return self.of(dataclasses.replace(self.record, prompt=prompt, encoded=None))

    @property
    def names_languages(self) -> bool:
        return self.record.prompt.names_languages(self.record.chat_template)

    def render(self, languages: LanguagePair) -> PromptText:
        return prompts.render(self.record.prompt, self.record.chat_template, languages)

    def prompt_for(self, languages: LanguagePair) -> EncodedPrompt:
        """This is far quicker than `for_languages`, which copies the whole tokenizer."""
        text, encoded = self.render(languages), self.record.encoded
        return encoded if encoded and encoded.text == text else self._encode_prompt(text)

    def for_languages(self, languages: LanguagePair) -> PromptedSource:
        encoded = self.prompt_for(languages)
        return self if encoded is self.record.encoded else self.of(dataclasses.replace(self.record, encoded=encoded))

    @cached_property
    def _ids_with_line_feed(self) -> list[int]:
        return self.tokenizer.ids_with_line_feed(len(self))

    def end_of_turn(self, text: PromptText) -> int | None:
        """The special token with which the chat template closes an answer."""
        (closing,) = self.tokenizer.encode([self.tokenizer.mark(text.closing)])
        return next((token for token in closing if token in self.record.special), None)

    def _encode_prompt(self, text: PromptText) -> EncodedPrompt:
        record, tokenizer, is_chat = self.record, self.tokenizer, self.record.prompt.chat
        try:
            source = tokenizer.frame(tokenizer.mark(text.before), tokenizer.mark(text.after))
        except ValueError as error:
            raise InputError(f"The model cannot take this prompt: {error}. Give another --prompt.") from error
        if not source.suffix:
            raise InputError(
                f"The prompt's end, {text.after!r}, would merge with the last token of some sources. "
                "End the prompt with a word, such as '\\n{target_language}:'."
            )
        # A chat template spells BOS itself, and so may a user's prompt.
        start = () if is_chat or source.prefix[: len(record.start)] == record.start else record.start

        # A tokenizer may add a space after a special token. After other text it adds none, as after a line feed.
        last = source.suffix[-1]
        is_special = last in record.special
        separator = text.separator
        if separator is None:
            separator = "" if is_special or text.after[-1].isspace() else " "
        target = tokenizer.frame_after(tokenizer.mark(self.pieces[last]) if is_special else "\n", separator)

        eos = self.end_of_turn(text)
        eos = record.ends[0] if eos is None else eos
        # After plain text, a model that is not tuned goes on to invent the next example.
        ends = {*record.ends, *(() if is_chat else self._ids_with_line_feed)}
        return EncodedPrompt(text, start, source, target, eos, tuple(sorted(ends - {eos})))


class PromptedTarget(PromptedVocabulary):
    def _encode(self, sentences: Sequence[str]) -> Ragged:
        return self._encode_after(self.prompt.target, sentences)

    def decode(self, ids: Sequence[int]) -> str:
        """After a plain prompt, an end token may hold text before its line feed, as Qwen's `.\\n` does."""
        text = super().decode(ids)
        return text if self.record.prompt.chat else text.partition("\n")[0].rstrip()


class PromptedWords(PromptedVocabulary):
    """Encodes a word or a phrase as it stands inside a sentence, after a space."""

    @cached_property
    def _frame(self) -> Frame:
        return self.tokenizer.frame_after("\n", " ")

    def _encode(self, sentences: Sequence[str]) -> Ragged:
        return self._encode_after(self._frame, sentences)
