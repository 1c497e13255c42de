"""What `prepare`, `train` and `sweep` say of a corpus's scores."""

import logging

from raynmt.config.schema import QualityConfig
from raynmt.data.manifest import NOISY_FRACTION, Manifest, key_of_corpus
from raynmt.data.quality.records import NO_BAD_GROUP, Assessment

log = logging.getLogger(__name__)
_LISTED = 3
_LONG_BLOCK = 20  # A shorter run of low scores may be one idiom with its many translations.


def _listed(items: list[str]) -> str:
    """The first few, so that a line stays short however many corpora there are."""
    if len(items) > _LISTED + 1:
        items = [*items[:_LISTED], f"{len(items) - _LISTED} more corpora"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _shifted_blocks(assessment: Assessment) -> str:
    if not assessment.blocks:
        return ""
    longest = max(assessment.blocks, key=lambda block: block.pairs)
    place = f"pairs {longest.first:,} to {longest.last:,} of {key_of_corpus(longest.corpus)}"
    if assessment.block_count > 1:
        return f" {assessment.block_count:,} blocks face the wrong translations, the longest being {place}."
    return f" A block faces the wrong translations: {place}."


def _treatment(quality: QualityConfig) -> str:
    if quality.keep == 1:
        return "Training keeps them, since quality.keep is 1."
    if quality.keep != "auto":
        return f"Training {'narrows to' if quality.narrow_until else 'takes'} the best {quality.keep:.0%}."
    return "Training phases them out." if quality.narrow_until else "Training leaves them out."


def report(manifest: Manifest, quality: QualityConfig, inspect_command: str | None) -> None:
    """Warn in one line if much of any corpus is bad. `inspect_command` is the one for this config, if that is known."""
    if manifest.quality is None:
        return
    keys_by_note: dict[str, list[str]] = {}
    for index, assessed in enumerate(manifest.quality.corpora):
        if assessed.note and assessed.note != NO_BAD_GROUP:
            keys_by_note.setdefault(assessed.note, []).append(key_of_corpus(index))
    for note, keys in keys_by_note.items():
        each = "" if len(keys) == 1 else "for each, "
        log.info("No pair of %s is judged by its score, since %s%s.", _listed(keys), each, note)
    if not manifest.bad_pairs:
        return
    shares = [
        f"{corpus.bad_pairs:,} of the {corpus.pairs:,} pairs of {key_of_corpus(index)} "
        f"({corpus.bad_pairs / corpus.pairs:.1%})"
        for index, corpus in sorted(enumerate(manifest.corpora), key=lambda each: -each[1].bad_pairs)
        if corpus.bad_pairs
    ]
    has_long_block = any(block.pairs >= _LONG_BLOCK for block in manifest.quality.blocks)
    is_much = has_long_block or min(manifest.good_fractions) <= 1 - NOISY_FRACTION
    message = f"Judged bad: {_listed(shares)}.{_shifted_blocks(manifest.quality)} {_treatment(quality)}"
    if not is_much:
        log.info("%s", message)
    elif inspect_command:
        log.warning("%s To see them, run: %s", message, inspect_command)
    else:
        log.warning("%s The inspect command shows them.", message)
