"""BLEU and chrF by sacreBLEU, and perplexity."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from sacrebleu.metrics import BLEU, CHRF

from raynmt.corpus.languages import base_language
from raynmt.errors import InputError

log = logging.getLogger(__name__)

# Scripts without spaces. sacreBLEU's own choice for Japanese needs MeCab, which is not always installed.
_TOKENIZERS = {"zh": "zh", "yue": "zh"} | dict.fromkeys(["ja", "th", "lo", "km", "my", "bo"], "char")
_LARGEST_EXPONENT = 700.0  # A diverged model's perplexity stays a finite float.
_HAN = re.compile("[\u3400-\u9fff]")
_KANA = re.compile("[\u3040-\u30ff]")
_SOUTHEAST_ASIAN = re.compile("[\u0e00-\u109f\u1780-\u17ff]")  # Thai, Lao, Tibetan, Myanmar and Khmer.


def default_tokenizer(target_lang: str | None) -> str:
    return _TOKENIZERS.get(base_language(target_lang or ""), "13a")


def _tokenizer_by_script(sentences: Sequence[str]) -> str:
    """A Chinese character says as much as several letters, so a fifth of the letters is most of the text."""
    text = "".join(sentences)
    han, kana, southeast_asian = (len(script.findall(text)) for script in (_HAN, _KANA, _SOUTHEAST_ASIAN))
    if 5 * (han + kana + southeast_asian) <= sum(map(str.isalpha, text)):
        return "13a"
    return "zh" if han > 10 * (kana + southeast_asian) else "char"


def choose_tokenizer(target_lang: str | None, references: Sequence[str]) -> str:
    """The language's tokenizer. The references' script decides where the language is unknown, or would give 13a."""
    by_language = default_tokenizer(target_lang)
    if by_language != "13a":
        return by_language
    by_script = _tokenizer_by_script(references)
    if by_script != "13a":
        log.info("The references are in a script without spaces, so BLEU uses the tokenizer %s.", by_script)
    return by_script


def make_bleu(target_lang: str | None, tokenize: str | None = None, lowercase: bool = False) -> BLEU:
    if tokenize is not None and tokenize not in BLEU.TOKENIZERS:
        raise InputError(f"sacreBLEU has no tokenizer {tokenize}. Use one of {', '.join(BLEU.TOKENIZERS)}.")
    try:
        return BLEU(lowercase, force=True, tokenize=tokenize or default_tokenizer(target_lang))
    except (RuntimeError, ImportError, OSError) as error:
        raise InputError(f"sacreBLEU's tokenizer {tokenize} is not available: {error}") from error


def perplexity(log_probability: float, tokens: int) -> float:
    return math.exp(min(_LARGEST_EXPONENT, -log_probability / tokens))


@dataclass(frozen=True)
class CorpusScores:
    """Perplexity is per token of the model's vocabulary. `signature` is sacreBLEU's."""

    bleu: float
    chrf: float
    perplexity: float
    signature: str


def bleu_and_chrf(bleu: BLEU, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[float, float]:
    """`references` holds one list for each set of them."""
    chrf = CHRF(lowercase=bleu.lowercase)
    return bleu.corpus_score(hypotheses, references).score, chrf.corpus_score(hypotheses, references).score


def score_corpus(
    bleu: BLEU, hypotheses: Sequence[str], references: Sequence[Sequence[str]], log_probability: float, tokens: int
) -> CorpusScores:
    scores = bleu_and_chrf(bleu, hypotheses, references)
    return CorpusScores(*scores, perplexity(log_probability, tokens), str(bleu.get_signature()))
