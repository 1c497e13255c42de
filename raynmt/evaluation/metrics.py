"""BLEU and chrF by sacreBLEU, and perplexity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sacrebleu.metrics import BLEU, CHRF

from raynmt.corpus.languages import base_language
from raynmt.errors import InputError

# Scripts without spaces. sacreBLEU's own choice for Japanese needs MeCab, which is not always installed.
_TOKENIZERS = {"zh": "zh", "yue": "zh"} | dict.fromkeys(["ja", "th", "lo", "km", "my", "bo"], "char")
_LARGEST_EXPONENT = 700.0  # A diverged model's perplexity stays a finite float.


def default_tokenizer(target_lang: str | None) -> str:
    return _TOKENIZERS.get(base_language(target_lang or ""), "13a")


def make_bleu(target_lang: str | None, tokenize: str | None = None, lowercase: bool = False) -> BLEU:
    if tokenize is not None and tokenize not in BLEU.TOKENIZERS:
        raise InputError(f"sacreBLEU has no tokenizer {tokenize}. Use one of {', '.join(BLEU.TOKENIZERS)}.")
    try:
        return BLEU(lowercase, force=True, tokenize=tokenize or default_tokenizer(target_lang))
    except (RuntimeError, ImportError, OSError) as error:
        raise InputError(f"sacreBLEU's tokenizer {tokenize} is not available: {error}") from error


@dataclass(frozen=True)
class CorpusScores:
    """Perplexity is per token of the model's vocabulary. `signature` is sacreBLEU's."""

    bleu: float
    chrf: float
    perplexity: float
    signature: str


def score_corpus(
    bleu: BLEU, hypotheses: Sequence[str], references: Sequence[Sequence[str]], log_probability: float, tokens: int
) -> CorpusScores:
    """`references` holds one list for each set of them."""
    return CorpusScores(
        bleu=bleu.corpus_score(hypotheses, references).score,
        chrf=CHRF(lowercase=bleu.lowercase).corpus_score(hypotheses, references).score,
        perplexity=math.exp(min(_LARGEST_EXPONENT, -log_probability / tokens)),
        signature=str(bleu.get_signature()),
    )
