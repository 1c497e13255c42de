"""BLEU and chrF by sacreBLEU, and perplexity. Training, sweeps, `evaluate` and `report` all score through `Metrics`."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import numpy.typing as npt
from sacrebleu.metrics import BLEU, CHRF

from raynmt.config.languages import base_language
from raynmt.errors import InputError
from raynmt.evaluation.bootstrap import Resampled

if TYPE_CHECKING:
    from raynmt.data.corpus import PreparedCorpus

TextMetric = Literal["bleu", "chrf"]

_SACREBLEU_TOKENIZERS = {"zh": "zh", "cmn": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}  # For other languages it is 13a.
_WITHOUT_MECAB = {"ja-mecab": "char", "ko-mecab": "13a"}
# Scripts without spaces, in which 13a would take a whole clause for one word.
_UNSPACED_TOKENIZERS = {"yue": "zh"} | dict.fromkeys(["th", "lo", "km", "my", "bo"], "char")
_LARGEST_EXPONENT = 700.0  # A diverged model's perplexity stays a finite float.
_HAN = re.compile("[\u3400-\u9fff]")
_KANA = re.compile("[\u3040-\u30ff]")
_HANGUL = re.compile("[\uac00-\ud7a3]")
_SOUTHEAST_ASIAN = re.compile("[\u0e00-\u109f\u1780-\u17ff]")  # Thai, Lao, Tibetan, Myanmar and Khmer.


def _language_for_bleu(target_lang: str | None, references: Sequence[str]) -> str:
    """The language whose BLEU tokenizer to use: the target's if it has its own, and else one of the same script."""
    language = base_language(target_lang or "")
    if language in _SACREBLEU_TOKENIZERS | _UNSPACED_TOKENIZERS:
        return language
    text = "".join(references)
    han, kana, hangul, southeast_asian = (len(each.findall(text)) for each in (_HAN, _KANA, _HANGUL, _SOUTHEAST_ASIAN))
    # A Chinese character says as much as several letters, so text in which they are a fifth is mostly Chinese.
    if 5 * (han + kana + hangul + southeast_asian) <= sum(map(str.isalpha, text)):
        return language
    counts = {"zh": han / 10, "ja": kana, "ko": hangul, "th": southeast_asian}  # Japanese has Han characters too.
    return max(counts, key=counts.__getitem__)


def make_bleu(target_lang: str | None, tokenize: str | None = None, lowercase: bool = False) -> BLEU:
    """With the language's tokenizer, unless `tokenize` names one. `Metrics` also looks at the references' script."""
    if tokenize is None:
        language = base_language(target_lang or "")
        tokenize = (_SACREBLEU_TOKENIZERS | _UNSPACED_TOKENIZERS).get(language, "13a")
        if tokenize in _WITHOUT_MECAB:
            with contextlib.suppress(InputError):
                return make_bleu(None, tokenize, lowercase)
            tokenize = _WITHOUT_MECAB[tokenize]
    if tokenize not in BLEU.TOKENIZERS:
        raise InputError(f"sacreBLEU has no tokenizer {tokenize}. Use one of {', '.join(BLEU.TOKENIZERS)}.")
    try:
        return BLEU(lowercase, force=True, tokenize=tokenize)
    except (RuntimeError, ImportError, OSError) as error:
        raise InputError(f"sacreBLEU's tokenizer {tokenize} is not available: {error}") from error


def perplexity(log_probability: float, tokens: float) -> float:
    return math.exp(min(_LARGEST_EXPONENT, -log_probability / tokens))


class Metrics:
    """BLEU and chrF against one test set. `references` holds a list of sentences for each reference translation.

    A score is a function of the sum of the sentences' sufficient statistics, which lets a bootstrap resample them.
    """

    def __init__(
        self,
        references: Sequence[Sequence[str]],
        target_lang: str | None,
        tokenize: str | None = None,
        lowercase: bool = False,
    ) -> None:
        self._references, self._is_tokenizer_given = references, tokenize is not None
        self._language = _language_for_bleu(target_lang, references[0])
        self.bleu = make_bleu(self._language, tokenize, lowercase)
        self._metrics = {"bleu": self.bleu, "chrf": CHRF(lowercase=lowercase)}
        for metric in self._metrics.values():
            metric.num_refs = len(references)  # For the signature. sacreBLEU sets it only once it has scored.

    @staticmethod
    def for_corpus(corpus: "PreparedCorpus", dataset: str = "valid") -> "Metrics":
        """The metrics on one of a prepared corpus's validation or test sets."""
        by_direction = {
            each.name: Metrics([text[1]], each.target_lang)
            for index, each in enumerate(corpus.manifest.directions)
            if (text := corpus.text(dataset, index))
        }
        if by_direction:
            return MeanOfDirections(by_direction)
        _, references = corpus.text(dataset) or ([], [])
        return Metrics([references], corpus.manifest.direction_of(dataset).target_lang)

    def __len__(self) -> int:
        return len(self._references[0])

    def by_direction(self, metric: TextMetric, translations: Sequence[str]) -> dict[str, float]:
        """Each direction's score, by its name. It is empty for a set of one direction."""
        return {}

    def score_with_directions(self, metric: TextMetric, translations: Sequence[str]) -> tuple[float, dict[str, float]]:
        """`score` and `by_direction`, for the cost of one."""
        return self.score(metric, translations), {}

    def statistics(self, metric: TextMetric, translations: Sequence[str]) -> np.ndarray:
        """[sentences, counts]: sacreBLEU's n-gram counts."""
        assert len(translations) == len(self._references[0])
        return np.array(self._metrics[metric]._extract_corpus_statistics(translations, self._references), float)

    def score_of(self, metric: TextMetric, totals: np.ndarray) -> float:
        """The score of the sentences whose statistics add up to `totals` [counts]."""
        return float(self._metrics[metric]._compute_score_from_stats(totals.astype(int).tolist()).score)

    def score(self, metric: TextMetric, translations: Sequence[str]) -> float:
        return self.score_of(metric, self.statistics(metric, translations).sum(axis=0))

    def resample(self, metric: TextMetric, statistics: npt.ArrayLike) -> Resampled:
        """The bootstrap of one system, from its `statistics` [seeds, sentences, counts]."""
        return Resampled.of(np.asarray(statistics), functools.partial(self.score_of, metric))

    def signature(self, metric: TextMetric = "bleu") -> str:
        return str(self._metrics[metric].get_signature())

    @property
    def tokenizer_note(self) -> str | None:
        """A note for the user if BLEU's tokenizer is not sacreBLEU's default for this language."""
        used, usual = self.bleu.tokenizer_signature, _SACREBLEU_TOKENIZERS.get(self._language, "13a")
        if used.startswith(usual):  # MeCab's signatures go on with its version.
            return None
        note = f"BLEU uses the tokenizer {used}, and sacreBLEU's own for this language is {usual}, "
        note += "so it does not compare with scores that were published with that."
        if usual in _WITHOUT_MECAB and not self._is_tokenizer_given:
            note += f" To use {usual}, run: pip install 'sacrebleu[{self._language}]'"
        return note


class MeanOfDirections(Metrics):
    """The mean over a set's directions, each of which has its own tokenizer. The sentences come direction by direction.

    A sentence's statistics have a block for every direction, which is zero for all but its own. So a score is still a
    function of their sum, and the bootstrap applies as it is.
    """

    def __init__(self, directions: Mapping[str, Metrics]) -> None:
        self.directions = dict(directions)
        bounds = itertools.pairwise(itertools.accumulate(map(len, directions.values()), initial=0))
        self.rows = {name: slice(*each) for name, each in zip(directions, bounds, strict=True)}

    def __len__(self) -> int:
        return sum(map(len, self.directions.values()))

    def by_direction(self, metric: TextMetric, translations: Sequence[str]) -> dict[str, float]:
        assert len(translations) == len(self)
        return {name: each.score(metric, translations[self.rows[name]]) for name, each in self.directions.items()}

    def statistics(self, metric: TextMetric, translations: Sequence[str]) -> np.ndarray:
        from scipy.linalg import block_diag

        assert len(translations) == len(self)
        blocks = [each.statistics(metric, translations[self.rows[name]]) for name, each in self.directions.items()]
        return np.asarray(block_diag(*blocks))

    def score_of(self, metric: TextMetric, totals: np.ndarray) -> float:
        """A direction of which the sum has no sentence is left out."""
        blocks = zip(self.directions.values(), totals.reshape(len(self.directions), -1), strict=True)
        return float(np.mean([each.score_of(metric, block) for each, block in blocks if block.any()] or [0]))

    def score(self, metric: TextMetric, translations: Sequence[str]) -> float:
        return self.score_with_directions(metric, translations)[0]

    def score_with_directions(self, metric: TextMetric, translations: Sequence[str]) -> tuple[float, dict[str, float]]:
        scores = self.by_direction(metric, translations)
        return float(np.mean(list(scores.values()))), scores

    def signature(self, metric: TextMetric = "bleu") -> str:
        return " and ".join(sorted({each.signature(metric) for each in self.directions.values()}))

    @property
    def tokenizer_note(self) -> str | None:
        notes = {name: note for name, each in self.directions.items() if (note := each.tokenizer_note)}
        if not notes:
            return None
        (name, note), others = next(iter(notes.items())), len(notes) - 1
        return f"For {name}{f', and likewise for {others} more' if others else ''}: {note}"
