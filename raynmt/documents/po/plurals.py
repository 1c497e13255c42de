"""The rules for plurals, as the header `Plural-Forms` states them."""

import gettext
import re
from collections import defaultdict

from babel.messages.plurals import PLURALS, get_plural

from raynmt.config.languages import parse_language

ENGLISH_RULE = "nplurals=2; plural=(n != 1);"
_FRENCH_RULE = "nplurals=2; plural=(n > 1);"
_PLURAL_FORMS = re.compile(r"\s*nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)")
_COUNTS = [*range(1001), 10**6]


def counts_of_forms(plural_forms: str) -> list[list[int]]:
    """For each form of a `Plural-Forms` header, some counts that take it. It raises a ValueError for a wrong header."""
    if not (found := _PLURAL_FORMS.match(plural_forms)):
        raise ValueError("it does not have nplurals and plural")
    form_of, counts = gettext.c2py(found[2].strip()), defaultdict(list)
    try:
        for count in _COUNTS:
            counts[form_of(count)].append(count)
    except ArithmeticError as error:
        raise ValueError(error) from None
    if not all(0 <= form < int(found[1]) for form in counts):
        raise ValueError("its formula gives more forms than nplurals")
    return [counts[form] for form in range(int(found[1]))]


def usual_rule(label: str) -> str | None:
    """The language's rule by CLDR, or None if that has none."""
    language = parse_language(label)
    names = (f"{language.language}_{language.region}", language.language)
    if (name := next((name for name in names if name in PLURALS), None)) is None:
        return None
    rule = str(get_plural(name).plural_forms)
    first, *others = counts_of_forms(rule)
    if len(others) == 2 and others[0] == _COUNTS[-1:]:  # Unlike CLDR, gettext gives French no form for millions.
        return _FRENCH_RULE if 0 in first else ENGLISH_RULE
    return rule
