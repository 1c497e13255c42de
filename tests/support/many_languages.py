"""A made-up corpus in any languages. Each sentence ends in its language and its row, so a test can trace it."""

import random

from raynmt.data import parts
from raynmt.data.corpus import read_window
from tests.support.runs import prepare

# Overrides that take the demo's own corpus and languages out of its recipe.
NO_DEMO = {"data.valid": None, "data.test": None, "data.source_lang": None, "data.target_lang": None}


def sentence(language, row):
    """A row has equally many words in every language, and each language has its own words."""
    rng = random.Random(row)
    words = [f"{language}{'aeiou'[n % 5]}{'klmnpr'[n // 5]}" for n in rng.choices(range(30), k=rng.randint(2, 12))]
    return f"{' '.join(words)} {language} {row}"


def origin(text):
    """A sentence's language and row."""
    *_, language, row = text.split()
    return language, int(row)


def write_files(folder, languages, rows, name="train"):
    """Aligned files, as `{files: ...}`."""
    files = {language: folder / f"{name}.{language}" for language in languages}
    for language, file in files.items():
        file.write_text("".join(f"{sentence(language, row)}\n" for row in rows))
    return {"files": files}


def write_pair(folder, languages, rows, name="train"):
    return list(write_files(folder, languages, rows, name)["files"].values())


def prepare_directions(folder, train, directions, overrides=None):
    keys = NO_DEMO | {"data.train": train, "data.directions": directions, "quality.scorer": "none"}
    return prepare(folder, keys | (overrides or {}))


def decoded(corpus, sources, targets):
    """The text of pairs of ids, without tags."""
    source, target = corpus.vocabularies.source, corpus.vocabularies.target
    return list(zip(map(source.decode, sources.tolist()), map(target.decode, targets.tolist()), strict=True))


def ranked(corpus, measure="rarity"):
    """All rows of a ranking, and their text."""
    everything = [(shard, range(groups)) for shard, groups in enumerate(corpus.shards(measure).groups)]
    table = read_window(corpus.ranking_folder(measure), everything)
    return table, decoded(corpus, parts.from_column(table["source"]), parts.from_column(table["target"]))


def trained(corpus):
    """The training pairs of each direction, by its name."""
    (table, pairs), found = ranked(corpus), {each.name: [] for each in corpus.manifest.directions}
    for index, pair in zip(table["direction"].to_pylist(), pairs, strict=True):
        found[corpus.manifest.directions[index].name].append(pair)
    return found
