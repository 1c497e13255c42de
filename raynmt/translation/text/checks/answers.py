"""The further checks of a language model's answer, which may be no translation at all.

It may hold chatter, reply to its source, copy it, or be in another language.
"""

from collections.abc import Iterator

import regex

from raynmt.translation.text.chatter import Chatter
from raynmt.translation.text.checks.checker import TranslationWarning, Violation
from raynmt.translation.text.words import UNSPACED

SEVERAL_LINES = TranslationWarning("chatter", "the model wrote several lines, of which some may be no translation")

_WORD = regex.compile(r"[\p{L}\p{M}]+(?:['’-][\p{L}\p{M}]+)*")
_MIN_WORDS, _MIN_UNSPACED_LETTERS = 4, 8
_MAX_CHARACTERS = 1000
_CLEAR_MARGIN = 1.15  # The ratio of two log-likelihoods that counts as a clear difference.
_COPY_MARGIN = 1.03  # Less is needed where the shared words are evidence too.
# One sentence cannot tell these apart.
_RELATED = (
    ("bs", "hr", "sr", "sl", "mk"),
    ("id", "ms", "jv"),
    ("no", "nb", "nn", "da"),
    ("zh", "yue", "wuu"),
    ("ar", "ary", "arz"),
    ("nl", "af"),
    ("pt", "gl"),
    ("xh", "zu"),
)
_NO_TEXT = regex.compile(r"[\ufffd\p{Cc}]")
_QUESTION = regex.compile(r"[?？؟]\W*$")
_QUESTION_MARK = regex.compile(r"[?？؟]")
_REPLY = regex.compile(r"[?؟] \p{Lu}[^?؟]*[.!]$|？[^？]+。$")
_WITHOUT_QUESTION_MARKS = ("", "am", "bo", "dz", "el", "hy", "ja", "km", "lo", "my", "th", "ti")


def _language_scores(text: str) -> dict[str, float]:
    """Each language's log-likelihood, the best first. The class `zxx`, for text in no language, is left out."""
    import py3langid  # It is slow to load, and other models' translations do without it.

    return {label: score for label, score in py3langid.rank(text[:_MAX_CHARACTERS]) if label != "zxx"}


def _labels_of(language: str) -> tuple[str, ...]:
    return next((group for group in _RELATED if language in group), (language,))


def _score_of(language: str, scores: dict[str, float]) -> float | None:
    return max((scores[label] for label in _labels_of(language) if label in scores), default=None)


class AnswerChecker:
    """`prompt` is the text around the source. The languages are base languages, such as `en`, or blank."""

    def __init__(self, prompt: str, source_lang: str, target_lang: str) -> None:
        self.chatter = Chatter(prompt, source_lang, target_lang)
        self._source_lang, self._target_lang = source_lang, target_lang

    def violations(self, source: str, translation: str) -> Iterator[Violation]:
        if not translation:
            yield Violation("length", "the translation is empty")
            return
        if _NO_TEXT.search(translation) and not _NO_TEXT.search(source):
            yield Violation("character", "the translation has bytes that spell no text")
        if message := self.chatter.find(translation, source):
            yield Violation("chatter", message)
        elif self._is_reply(source, translation):
            yield Violation("chatter", "the source is a question, and the model seems to answer it")
        if self._is_near_copy(source, translation):
            yield Violation("untranslated", "the text came back untranslated")
        elif language := self._other_language(source, translation):
            yield Violation("language", f"the translation seems to be in {language}, not in {self._target_lang}")

    def _is_reply(self, source: str, translation: str) -> bool:
        if self._target_lang in _WITHOUT_QUESTION_MARKS or not _QUESTION.search(source):
            return False
        return not _QUESTION_MARK.search(translation) or bool(_REPLY.search(translation))

    def _is_near_copy(self, source: str, translation: str) -> bool:
        """Whether half of the words are the source's common ones, and the whole reads as the source's language.

        A beam's other hypotheses differ from a copy in a word or a capital, so no exact test would do.
        """
        if self._source_lang in _labels_of(self._target_lang):
            return False
        if UNSPACED.search(source):
            given, words = set(UNSPACED.findall(source)), UNSPACED.findall(translation)
            is_copy = len(words) >= _MIN_WORDS and given.issuperset(words)
        else:
            given, words = set(filter(str.islower, _WORD.findall(source))), _WORD.findall(translation.lower())
            is_copy = len(words) > 1 and 2 * sum(word in given for word in words) >= len(words)
        if not is_copy:
            return False
        scores = _language_scores(translation)
        source_score, target_score = (_score_of(each, scores) for each in (self._source_lang, self._target_lang))
        if source_score is None or target_score is None:
            return translation == source
        return target_score < _COPY_MARGIN * source_score

    def _other_language(self, source: str, translation: str) -> str | None:
        """The translation's language, if that is clearly not the target's. A short text is not judged.

        The words that it shares with the source say nothing, since names and terms are copied.
        """
        copied = set(_WORD.findall(source))
        words = [word for word in _WORD.findall(translation) if word not in copied]
        text = " ".join(words)
        if not self._target_lang or (len(words) < _MIN_WORDS and len(UNSPACED.findall(text)) < _MIN_UNSPACED_LETTERS):
            return None
        scores = _language_scores(text)
        best, own = next(iter(scores)), _score_of(self._target_lang, scores)
        return best if own is not None and own < _CLEAR_MARGIN * scores[best] else None
