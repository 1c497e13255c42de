"""Learning vocabularies from a sample of the corpus, at a size that the sample allows."""

import io
import json
from collections import Counter

import numpy as np
import sentencepiece

from raynmt.config.schema import VocabConfig
from raynmt.corpus.vocabulary import SPECIALS, WORD, Subwords, Vocabularies, Vocabulary, Words, tag_piece
from raynmt.ragged import BOS, EOS, PAD, UNK

_COVERAGE = 0.9999  # The rarest characters are spelt in bytes.
_LONGEST = 4000  # Characters of a line that are learnt from.


def _alphabet_size(sentences: list[str]) -> int:
    characters = np.frombuffer(" ".join(["", *sentences]).encode("utf-32-le"), np.uint32)
    counts = np.sort(np.unique_counts(characters).counts)[::-1]
    return min(len(counts), int(np.searchsorted(counts.cumsum(), _COVERAGE * len(characters))) + 2)


def _learn_subwords(sentences: list[str], kind: str, size: int, tags: list[str]) -> Vocabulary:
    sentences = [sentence[:_LONGEST] for sentence in sentences]
    needed = len(SPECIALS) + len(tags) + 256 + _alphabet_size(sentences)
    stored = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=stored,
        model_type=kind,
        vocab_size=size if size > needed else needed + needed // 4,
        hard_vocab_limit=False,
        character_coverage=_COVERAGE,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        max_sentence_length=4 * _LONGEST,
        control_symbols=tags,
        bos_id=BOS,
        pad_id=PAD,
        eos_id=EOS,
        unk_id=UNK,
        num_threads=4,  # Fixed, since the unigram model's sums depend on it.
        minloglevel=2,
    )
    return Subwords(stored.getvalue())


def _learn_words(sentences: list[str], size: int, tags: list[str]) -> Vocabulary:
    counts = Counter(word for sentence in sentences for word in WORD.findall(f" {sentence}"))
    words = sorted(counts, key=lambda word: (-counts[word], word))[: max(1, size - len(SPECIALS) - len(tags))]
    return Words(json.dumps([*SPECIALS, *tags, *words], ensure_ascii=False, indent=0).encode())


def learn(
    sources: list[str], targets: list[str], config: VocabConfig, tags: list[str]
) -> tuple[Vocabularies, list[str]]:
    """Return the vocabularies, and a notice for each size that had to adapt."""
    notices = []

    def one(sentences: list[str], key: str, size: int, tags: list[str]) -> Vocabulary:
        pieces = [tag_piece(tag) for tag in tags]
        if config.type == "word":
            vocabulary = _learn_words(sentences, size, pieces)
        else:
            vocabulary = _learn_subwords(sentences, config.type, size, pieces)
        if len(vocabulary) != size:
            why = "too large for this corpus" if len(vocabulary) < size else "too small for this corpus's alphabet"
            notices.append(f"{key}={size} is {why}, so the vocabulary has {len(vocabulary)} entries.")
        return vocabulary

    if config.target_size is None:
        joint = one(sources + targets, "vocab.size", config.size, tags)
        return Vocabularies(joint, joint), notices
    source = one(sources, "vocab.size", config.size, tags)
    return Vocabularies(source, one(targets, "vocab.target_size", config.target_size, [])), notices
