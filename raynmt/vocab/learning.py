"""Learning vocabularies from a sample of the corpus, at the nearest size that the sample allows."""

import io
import json
from collections import Counter
from collections.abc import Sequence

import numpy as np
import sentencepiece

from raynmt.config.schema import VocabConfig
from raynmt.vocab.tokenizer import Vocabulary
from raynmt.vocab.vocabulary import (
    BYTE_PIECES,
    SPECIAL_IDS,
    SPECIAL_PIECES,
    WORD,
    Subwords,
    Vocabularies,
    WordVocabulary,
    language_piece,
    tag_piece,
)

_COVERAGE = 0.9999  # The rarest characters fall back to bytes.
_MAX_CHARACTERS = 4000  # A longer line is truncated for learning.
_MAX_BYTES_PER_CHARACTER = 4


def _alphabet_size(sentences: list[str]) -> int:
    """How many characters SentencePiece gives a piece of their own, or one more."""
    characters = np.frombuffer(" ".join(["", *sentences]).encode("utf-32-le"), np.uint32)
    counts = np.sort(np.unique_counts(characters).counts)[::-1]
    covering = int(np.searchsorted(counts.cumsum(), _COVERAGE * len(characters))) + 1
    return min(len(counts), covering + 1)


def _learn_subwords(sentences: list[str], kind: str, size: int, tags: list[str]) -> Vocabulary:
    sentences = [sentence[:_MAX_CHARACTERS] for sentence in sentences]
    needed = len(SPECIAL_PIECES) + len(tags) + len(BYTE_PIECES) + _alphabet_size(sentences)
    if size <= needed:
        size = needed + needed // 4  # Leave some room for pieces of several characters.
    stored = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=stored,
        model_type=kind,
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=_COVERAGE,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        max_sentence_length=_MAX_BYTES_PER_CHARACTER * _MAX_CHARACTERS,
        control_symbols=tags,
        bos_id=SPECIAL_IDS.bos,
        pad_id=SPECIAL_IDS.pad,
        eos_id=SPECIAL_IDS.eos,
        unk_id=SPECIAL_IDS.unk,
        num_threads=4,  # Fixed, since the unigram model's sums depend on it.
        minloglevel=2,
    )
    return Subwords(stored.getvalue())


def _learn_words(sentences: list[str], size: int, tags: list[str]) -> Vocabulary:
    counts = Counter(word for sentence in sentences for word in WORD.findall(f" {sentence}"))
    by_frequency = sorted(counts, key=lambda word: (-counts[word], word))
    words = by_frequency[: max(1, size - len(SPECIAL_PIECES) - len(tags))]
    return WordVocabulary(json.dumps([*SPECIAL_PIECES, *tags, *words], ensure_ascii=False, indent=0).encode())


def learn(
    sources: list[str], targets: list[str], config: VocabConfig, tags: list[str], languages: Sequence[str] = ()
) -> tuple[Vocabularies, list[str]]:
    """Return the vocabularies, and a warning for each size that had to be changed.

    The source's has a token for each of `tags`, and for each of the target `languages` of a multilingual model.
    """
    warnings, control_pieces = [], [*map(tag_piece, tags), *map(language_piece, languages)]

    def learn_one(sentences: list[str], key: str, size: int, pieces: list[str]) -> Vocabulary:
        if config.type == "word":
            vocabulary = _learn_words(sentences, size, pieces)
        else:
            vocabulary = _learn_subwords(sentences, config.type, size, pieces)
        if len(vocabulary) != size:
            why = "too large for this corpus" if len(vocabulary) < size else "too small for this corpus's alphabet"
            warnings.append(f"{key}={size} is {why}, so the vocabulary has {len(vocabulary)} entries.")
        return vocabulary

    if config.target_size is None:
        joint = learn_one(sources + targets, "vocab.size", config.size, control_pieces)
        return Vocabularies(joint, joint), warnings
    source = learn_one(sources, "vocab.size", config.size, control_pieces)
    return Vocabularies(source, learn_one(targets, "vocab.target_size", config.target_size, [])), warnings
