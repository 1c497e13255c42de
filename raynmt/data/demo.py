"""A generated corpus for the demo: simple English, and a French with agreement and adjectives after the noun."""

import random
from collections.abc import Iterator

SIZES = {"demo:train": 6000, "demo:valid": 100, "demo:test": 100}

_MASCULINE = {"dog": "chien", "cat": "chat", "horse": "cheval", "rabbit": "lapin", "wolf": "loup", "fox": "renard"}
_FEMININE = {"cow": "vache", "goat": "chèvre", "mouse": "souris", "hen": "poule", "turtle": "tortue", "wasp": "guêpe"}
_ADJECTIVES = {
    "black": ("noir", "noire"),
    "white": ("blanc", "blanche"),
    "green": ("vert", "verte"),
    "happy": ("heureux", "heureuse"),
    "tired": ("fatigué", "fatiguée"),
    "curious": ("curieux", "curieuse"),
}
_ARTICLES = {"the": ("le", "la"), "a": ("un", "une"), "my": ("mon", "ma"), "this": ("ce", "cette")}
_VERBS = {"sees": "voit", "follows": "suit", "finds": "trouve", "hears": "entend", "watches": "regarde"}
_PLACES = {"in the garden": "dans le jardin", "near the river": "près de la rivière", "on the hill": "sur la colline"}


def _noun_phrase(rng: random.Random) -> tuple[str, str]:
    """An English noun phrase and its translation."""
    gender = rng.randrange(2)  # An index into the pairs of masculine and feminine forms.
    nouns = _FEMININE if gender else _MASCULINE
    noun, french_noun = rng.choice(list(nouns.items()))
    article, french_articles = rng.choice(list(_ARTICLES.items()))
    if rng.random() < 0.5:
        return f"{article} {noun}", f"{french_articles[gender]} {french_noun}"
    adjective, french_adjectives = rng.choice(list(_ADJECTIVES.items()))
    return f"{article} {adjective} {noun}", f"{french_articles[gender]} {french_noun} {french_adjectives[gender]}"


def generate(name: str) -> Iterator[tuple[str, str]]:
    """The pairs of one of the sets in `SIZES`, which are the same on every call."""
    rng = random.Random(name)
    for _ in range(SIZES[name]):
        parts = [_noun_phrase(rng), rng.choice(list(_VERBS.items())), _noun_phrase(rng)]
        if rng.random() < 0.4:
            parts.append(rng.choice(list(_PLACES.items())))
        english, french = (" ".join(side).capitalize() + "." for side in zip(*parts, strict=True))
        yield english, french
