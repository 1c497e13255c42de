"""A language model's tokenizer.json, run as it is, except that only a prompt can spell a special token."""

from __future__ import annotations

import functools
import itertools
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raynmt.errors import DamagedFile
from raynmt.models.ragged import Ragged

_TEXTS_AT_ONCE = 4096  # The library's encodings take about 100 bytes a token.
_BARRIER = "\0\0"  # No token spans it, and it gets no id.
_NO_ID = -1
# Texts whose first and last characters may join the tokens of the prompt beside them.
_PROBES = (
    *("", *string.ascii_letters, *string.digits, *string.punctuation, *"«»“”‘’„…—–¿¡€。，？！「」（）।؟"),
    *("The cat", "the end.", "It is 42", "2025 ...", "'s", '"So?"', "</b>", "Été", "Это", "中文", "です", "في", "🙂"),
)


def _marker(token: int) -> str:
    """What stands for a special token in a prompt. No sentence holds a NUL: see `storage.text.normalize`."""
    return f"\0{token}\0"


def _common_length(rows: list[list[int]]) -> int:
    """The number of ids with which all rows start."""
    return len(list(itertools.takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))))


@dataclass(frozen=True)
class Frame:
    """The text on both sides of a sentence. BPE joins across a sentence's edges, so only its outer part has fixed ids.

    `prefix` spells `before` up to `lead`, and `suffix` spells `after` from the end of `trail`. The sentence's own ids
    spell `lead`, the sentence and `trail`. In all four texts, markers stand for special tokens.
    """

    before: str
    after: str
    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    lead: str
    trail: str


class WholeTokenizer:
    """`special` has the ids that no text may become. `unknown` is the one of them for a character without a token."""

    def __init__(self, tokenizer_json: bytes, special: tuple[int, ...], unknown: int | None) -> None:
        import tokenizers  # Every training rank imports this module, and most never see text.

        try:
            self._tokenizer = tokenizer = tokenizers.Tokenizer.from_buffer(tokenizer_json)
        except MemoryError:
            raise
        except Exception as error:  # The library raises nothing more specific.
            raise DamagedFile(f"The model's tokenizer is damaged: {error}. Copy or download it again.") from error
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.post_processor = None  # It would trim the offsets.
        if getattr(tokenizer.model, "dropout", None):
            tokenizer.model.dropout = None

        # The library then leaves special tokens in the text alone, and matches their markers in the same way.
        tokenizer.encode_special_tokens = True
        added = tokenizer.get_added_tokens_decoder()
        self._special_ids = {added[token].content: token for token in special if token in added}
        markers, specials = [tokenizers.AddedToken(_BARRIER, normalized=False)], []
        for content, token in self._special_ids.items():
            flags = {flag: getattr(added[token], flag) for flag in ("single_word", "lstrip", "rstrip", "normalized")}
            markers.append(tokenizers.AddedToken(_marker(token), **flags))
            specials.append(tokenizers.AddedToken(content, special=True, **flags))
        tokenizer.add_special_tokens(specials)
        tokenizer.add_tokens(markers)

        added_ids = {token.content: index for index, token in tokenizer.get_added_tokens_decoder().items()}
        marker_ids = [added_ids[marker.content] for marker in markers]
        self._published_tokens = min(marker_ids)
        self._real_ids = np.arange(max(marker_ids) + 1, dtype=np.int32)
        self._real_ids[marker_ids] = [_NO_ID, *self._special_ids.values()]
        self._is_forbidden = np.zeros(len(self._real_ids), bool)
        self._is_forbidden[[token for token in self._special_ids.values() if token != unknown]] = True
        longest_first = sorted(self._special_ids, key=len, reverse=True)
        self._special_pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def mark(self, prompt: str) -> str:
        """The prompt with a marker for each special token that it spells."""
        return self._special_pattern.sub(lambda found: _marker(self._special_ids[found[0]]), prompt)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        rows: list[list[int]] = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            encodings = self._tokenizer.encode_batch_fast(list(texts[start : start + _TEXTS_AT_ONCE]))
            ids = Ragged.of([encoding.ids for encoding in encodings])
            if self._is_forbidden[ids.values].any():
                ids = Ragged.of([self._spell_out(row) for row in ids.tolist()])
            rows += Ragged(self._real_ids[ids.values], ids.lengths).tolist()
        return rows

    def _spell_out(self, ids: list[int]) -> list[int]:
        """A special token may also be a piece of the subword model, which then builds it from text."""
        spelt = []
        for token in ids:
            if self._is_forbidden[token]:
                characters = self._tokenizer.id_to_token(token) or ""
                spelt += [piece.id for each in characters for piece in self._tokenizer.model.tokenize(each)]
            else:
                spelt.append(token)
        return spelt

    def frame(self, before: str, after: str) -> Frame:
        """Find the tokens of these marked texts that stay the same whatever stands between them."""
        rows = self.encode([before + probe + after for probe in _PROBES])
        offsets = self._tokenizer.encode(before + after).offsets
        if len(offsets) != len(rows[0]):
            raise ValueError("its tokenizer builds a special token from the prompt's plain text")
        first = min(_common_length(rows), sum(end <= len(before) for _, end in offsets))
        last = _common_length([row[first:][::-1] for row in rows])
        last = min(last, sum(start >= len(before) for start, _ in offsets))
        lead_start = offsets[first - 1][1] if first else 0
        trail_end = offsets[-last][0] - len(before) if last else len(after)
        prefix, suffix = tuple(rows[0][:first]), tuple(rows[0][len(rows[0]) - last :])
        return Frame(before, after, prefix, suffix, before[lead_start:], after[:trail_end])

    def frame_after(self, context: str, lead: str) -> Frame:
        """The frame of a sentence that follows `context` and `lead`, where `context` joins nothing after it."""
        return Frame(context + lead, "", tuple(self.encode([context])[0]), (), lead, "")

    def encode_within(self, frame: Frame, sentences: Sequence[str]) -> list[list[int]]:
        """Each sentence's ids as the tokenizer gives them inside the frame's text, without the frame's own ids."""
        prefix, suffix, rows = list(frame.prefix), list(frame.suffix), []
        texts = [frame.before + sentence + frame.after for sentence in sentences]
        for sentence, ids in zip(sentences, self.encode(texts), strict=True):
            end = len(ids) - len(suffix)
            if ids[: len(prefix)] == prefix and ids[end:] == suffix and end >= len(prefix):
                rows.append(ids[len(prefix) : end])
            else:  # A rare token reaches further into the frame than any probe's did. The text is spelt without it.
                (ids,) = self.encode([_BARRIER + frame.lead + sentence + frame.trail])
                rows.append([token for token in ids if token != _NO_ID])
        return rows

    def decode(self, ids: Sequence[int]) -> str:
        """Special tokens are left out. So are the ids past the published tokens, which the markers now have."""
        known = [token for token in ids if token < self._published_tokens]
        return str(self._tokenizer.decode(known, skip_special_tokens=True))

    def ids_with_line_feed(self, count: int) -> list[int]:
        """Those of the first `count` tokens whose text holds a line feed."""
        texts = self._tokenizer.decode_batch([[token] for token in range(count)], skip_special_tokens=True)
        return [token for token, text in enumerate(texts) if "\n" in text]


@functools.lru_cache(2)
def load_tokenizer(tokenizer_json: bytes, special: tuple[int, ...], unknown: int | None) -> WholeTokenizer:
    """Both sides of a model share one tokenizer, whatever the prompt. Gemma's takes seconds to build."""
    return WholeTokenizer(tokenizer_json, special, unknown)
