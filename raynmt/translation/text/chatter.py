"""Chatter: what a language model writes besides its translation, such as a lead-in, a note or an echo of the prompt.

    Sure! Here is the French translation:        a lead-in
    "Le chien dort."                             the translation, in quotation marks that the source lacks
    Note: "chien" is masculine.                  a note

A source may itself speak of translations, or begin with "Sure". So text counts as chatter only if it has something
that the source lacks: a word for translation, a language's name, a colon or quotation marks.
"""

from dataclasses import dataclass

import regex
from babel import Locale, UnknownLocaleError

from raynmt.translation.text.words import UNSPACED, fold

# The noun in each language. Verbs are left out where they also mean "to result in", as `se traduire par` does.
_TRANSLATION = regex.compile(
    r"""(?ix) \b(?: translations? | translated | translate\ (?:th\w+|it) | traduc(?:tion|ci[oó]n|ere|ió)\w*
    | traduzion[ei] | tradu[çc](?:ão|ões) | übersetzung\w* | vertaling\w* | översättning\w* | overs[æe]ttelse\w*
    | tłumaczeni\w* | p[řr]eklad\w? | çeviri\w* | käännös | fordítás\w* | μετάφρασ\w* | переклад | вот\ перевод
    | terjemahan\w* | bản\ dịch )\b | ترجم[ةه] | תרגום | अनुवाद | 翻[译譯訳] | [译譯訳]文 | 번역 | คำแปล"""
)
# Any word in a source that could rightly become one of those.
_ABOUT_TRANSLATING = regex.compile(
    r"""(?ix) transl | tradu | tradott | übersetz | verta+l | övers[äa]t | overs[æea]t | tłumacz | p[řr]e(?:klad|lož)
    | pr(?:ij)?ev[oe]d | пере(?:в[оеё][дс]|клад) | прев[ое]д | çevir | tercüme | kää?nn?[öt] | fordít | μετ[άα]φρ
    | tõl[kg] | vertim | tulko | ترجم | תרג | अनुवाद | অনুবাদ | [译譯訳] | 번역 | dịch | terjemah | แปล | tafsir
    | interpret | dolmetsch"""
)
# The other words of which a lead-in is made, in the languages in which models chat most.
_LEAD_IN_WORDS = frozenset(
    """
    sure certainly course okay ok yes absolutely no problem great i i'd i'll i'm can would be happy glad help with you
    here here's below is are it it's a an the this that your my of in into to from for as follows following given
    provided requested above original text sentence phrase word version possible correct accurate literal natural
    translate translates means said say could
    bien sûr voici voilà la le du de en vers ce cette votre texte est suivante
    natürlich gerne hier ist die des der ins auf textes satzes lautet
    claro aquí está tienes el del al es texto frase certo ecco il della testo è aqui do da o para é
    zeker van het naar вот конечно текста на язык
    """.split()  # noqa: SIM905
)
_ENGLISH_OPENING = regex.compile(r"(?i)(?:sure|certainly|of course|okay)\b")
_SELF_REFERENCE = regex.compile(r"(?i)\b(?:as|I am|I'm) an? (?:helpful )?(?:AI|language model)\b")
_ABOUT_MODELS = regex.compile(r"\b(?:AI|IA|KI|ИИ)\b|(?i:mod[eèé]l|модел|intell?ig)|模型|智能|知能|モデル|모델")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*(?:'\p{L}+)?")
_THOUGHTS = regex.compile(r"(?s)^\s*<think>.*?</think>")
_RULE_OR_FENCE = regex.compile(r"```\w*|[-*_=]{3,}")
_COLON = regex.compile(r"(?<!\d):(?!//)|:(?![\d/])|：")  # Not that of a time or a URL.
_FINAL_COLON = regex.compile(r"[:：]\**$")
_QUOTES = '"“”„«»「」『』'
_QUOTED = regex.compile(rf"[{_QUOTES}]\s?([^{_QUOTES}]+?)\s?[{_QUOTES}]([.。]?)")
_UNCLOSED = regex.compile(rf"[{_QUOTES}]\s?([^{_QUOTES}]+)()")
_BOLD = regex.compile(r"\*\*([^*]+)\*\*")
_SPEECH = regex.compile(rf"^[-–—]|[{_QUOTES}‘‹]|(?<!\p{{L}})'")
_NOTE = regex.compile(r"(?i)\W*(?:notes?|explanations?|remarque|hinweis|anmerkung|nota|注意?|说明)\W*[:：]")
_BRACKETED_END = regex.compile(r"\s*[(（\[][^()（）\[\]]*[)）\]]?\.?$")
_SENTENCE_END = regex.compile(rf"[.!?][{_QUOTES}]? (?=\p{{Lu}})")
_FINAL_MARKS = tuple(".!?…。！？")
_LONGEST_UNSPACED_LEAD_IN = 30  # Characters.
_ECHOED_WORDS = 5  # In a row.
_SHORTEST_REMAINDER = 0.5  # Of the source's characters. If less is left, the rest was no mere chatter.


@dataclass(frozen=True)
class Stripped:
    """An answer without its chatter, on one line."""

    text: str
    has_ended: bool
    """Whether a note came after it, so that it is whole even if the answer was cut off."""
    has_several_lines: bool
    """Whether lines were joined, of which some may be chatter."""


def _words(text: str) -> list[str]:
    return list(_WORD.findall(fold(text)))


def _names(language: str, locales: list[str]) -> set[str]:
    """What a language is called in each of these languages, in lower case."""
    names = set()
    for locale in filter(None, locales):
        try:
            names.add(Locale.parse(locale).languages.get(language, ""))
        except (UnknownLocaleError, ValueError):
            continue
    return {fold(name) for name in names if name}


class Chatter:
    """Strips and finds chatter. `prompt` is the text around the source. The languages are base languages, or blank."""

    def __init__(self, prompt: str, source_lang: str, target_lang: str) -> None:
        locales = ["en", source_lang, target_lang]
        self._source_names, self._target_names = _names(source_lang, locales), _names(target_lang, locales)
        self._names, self._target_lang = self._source_names | self._target_names, target_lang
        words = _words(prompt)
        self._prompt_phrases = {tuple(words[i : i + _ECHOED_WORDS]) for i in range(len(words) - _ECHOED_WORDS + 1)}

    def strip(self, answer: str, source: str) -> Stripped:
        """Remove what is surely chatter. `answer` may have line breaks, and `source` has none."""
        if "<think>" not in source:
            answer = _THOUGHTS.sub("", answer) or answer
        every_line = [line.strip() for line in answer.splitlines() if line.strip()]
        lines = [line for line in every_line if not _RULE_OR_FENCE.fullmatch(line)] or every_line
        while len(lines) > 1 and self._is_opening(lines[0], lines[1], source):
            lines = lines[1:]
        count = next((index for index in range(1, len(lines)) if self._is_note(lines[index], source)), len(lines))
        kept = " ".join(lines[:count])
        without_note = self._without_final_note(kept, source)
        text = self._unquoted(self._without_lead_in(without_note, source), source)
        whole = " ".join(every_line)
        is_too_short = len(text) < _SHORTEST_REMAINDER * len(source) and not UNSPACED.search(source + text)
        if text != whole and is_too_short:
            return Stripped(whole, False, len(every_line) > 1)
        return Stripped(text, count < len(lines) or without_note != kept, count > 1)

    def find(self, translation: str, source: str) -> str | None:
        """A warning's message, if the translation seems to hold chatter, even such as `strip` cannot safely remove."""
        if self._echoes_prompt(translation, source):
            return "the model repeats its prompt"
        if _SELF_REFERENCE.search(translation) and not _ABOUT_MODELS.search(source):
            return "the model speaks of itself, and does not translate"
        has_new_colon = len(_COLON.findall(translation)) > len(_COLON.findall(source))
        is_pointed = has_new_colon or "translate th" in translation
        names_a_language = _TRANSLATION.search(translation) and self._adds_language_name(translation, source)
        if names_a_language or (is_pointed and self._adds_translation_word(translation, source)):
            return "the model comments on its translation"
        if self.strip(translation, source).text != translation.strip():
            return "the model puts more around its translation"
        return None

    def _adds_translation_word(self, text: str, source: str) -> bool:
        return bool(_TRANSLATION.search(text)) and not _ABOUT_TRANSLATING.search(source)

    def _adds_language_name(self, text: str, source: str) -> bool:
        """A source that has the start of any of the names, as `Frenchman` and `française` do, may have meant one."""
        text, source = fold(text), fold(source)
        return any(name in text for name in self._names) and not any(name[:4] in source for name in self._names)

    def _echoes_prompt(self, text: str, source: str) -> bool:
        """The source's own words, and a source about translating, may come out as the prompt's."""
        words, given = _words(text), " ".join(_words(source))
        phrases = (tuple(words[index : index + _ECHOED_WORDS]) for index in range(len(words)))
        is_echo = any(each in self._prompt_phrases and " ".join(each) not in given for each in phrases)
        return is_echo and not _ABOUT_TRANSLATING.search(source)

    def _is_label(self, line: str, names: set[str]) -> bool:
        """Whether the line starts as `English:` does."""
        label, colon, _ = line.replace("：", ":").partition(":")
        return bool(colon) and fold(label).strip(" *#") in names

    def _is_lead_in(self, text: str, source: str) -> bool:
        """Whether the text only announces a translation, perhaps with a quotation of the source."""
        text = text.replace(source, "").replace(source.rstrip(".!?"), "") if len(source) > 1 else text
        adds_word = self._adds_translation_word(text, source)
        if UNSPACED.search(text):
            return adds_word and len(text) <= _LONGEST_UNSPACED_LEAD_IN
        named = {word for name in self._names for word in _words(name)}
        # A name may be inflected, as in `ins Französische`.
        others = (word for word in _words(_TRANSLATION.sub(" ", text)) if not word.startswith(tuple(named)))
        is_announcement = adds_word or self._adds_language_name(text, source) or "translates to" in text
        return is_announcement and _LEAD_IN_WORDS.issuperset(others)

    def _is_opening(self, line: str, following: str, source: str) -> bool:
        """Whether this first line of several comes before the translation."""
        if _FINAL_COLON.search(line) and not _COLON.search(source):
            speaks_of_it = _TRANSLATION.search(line) or any(name in fold(line) for name in self._names)
            return bool(speaks_of_it) and (not _ABOUT_TRANSLATING.search(source) or len(following) >= len(source))
        if _words(line.partition(":")[2] if self._is_label(line, self._source_names) else line) == _words(source):
            # Before a note, a copy of the source is all that the model gives as its translation.
            leads_in = _FINAL_COLON.search(following) or self._without_lead_in(following, source) != following
            return bool(leads_in) or not self._is_note(following, source)
        is_english = self._target_lang not in ("", "en") and _ENGLISH_OPENING.match(line)
        is_courtesy = bool(is_english) and _LEAD_IN_WORDS.issuperset(_words(line))
        return is_courtesy or self._echoes_prompt(line, source) or self._is_lead_in(line, source)

    def _is_note(self, line: str, source: str) -> bool:
        """Whether this line, which follows the translation, is surely none of it."""
        is_labelled = bool(_NOTE.match(line)) or self._is_label(line, self._source_names)
        return (
            (is_labelled and not _COLON.search(source))
            or (bool(_BRACKETED_END.fullmatch(line)) and not _BRACKETED_END.search(source))
            or self._adds_translation_word(line, source)
            or self._echoes_prompt(line, source)
        )

    def _without_final_note(self, text: str, source: str) -> str:
        """Remove a last bracket that speaks of the translation, or the sentences from `Note:` on."""
        bracket = _BRACKETED_END.search(text)
        if bracket and bracket.start() and not regex.search(r"[(（\[]", source):
            is_labelled = _NOTE.match(bracket[0]) and not _COLON.search(source)
            if is_labelled or self._adds_translation_word(bracket[0], source):
                return text[: bracket.start()]
        if not _COLON.search(source) and not _SENTENCE_END.search(source):
            for end in _SENTENCE_END.finditer(text):
                if _NOTE.match(text, end.end()):
                    return text[: end.end()].rstrip()
        return text

    def _without_lead_in(self, text: str, source: str) -> str:
        """A lead-in ends at a colon, or at a quotation mark, that the source lacks."""
        colons, ends = list(_COLON.finditer(text)), []
        if len(colons) > len(_COLON.findall(source)):
            ends += [colon.end() for colon in colons[: len(colons) - len(_COLON.findall(source))]]
        if not _SPEECH.search(source):
            ends += [quoted.start() for quoted in _QUOTED.finditer(text) if quoted.end() == len(text)]
        for end in sorted(ends, reverse=True):
            rest = text[end:].removeprefix("** ").strip()
            if rest and self._is_lead_in(text[:end], source):
                return rest
        return text

    def _unquoted(self, text: str, source: str) -> str:
        """Remove bold type and quotation marks around the text, also unclosed ones. A stop after them moves inside."""
        if "*" not in source and (bold := _BOLD.fullmatch(text)):
            text = bold[1].strip()
        quoted = None if _SPEECH.search(source) else _QUOTED.fullmatch(text) or _UNCLOSED.fullmatch(text)
        if quoted is None:
            return text
        needs_stop = source.endswith(_FINAL_MARKS) and not quoted[1].endswith(_FINAL_MARKS)
        return str(quoted[1] + quoted[2] * needs_stop)
