"""The lines that `prepare`, `train` and `sweep` log about a corpus's scores."""

import logging

from raynmt.config.schema import QualityConfig
from raynmt.data.manifest import NOISY_FRACTION, Manifest
from raynmt.data.quality.records import NO_BAD_GROUP, Assessment

log = logging.getLogger(__name__)
_LISTED_CORPORA = 3
_LONG_BLOCK_PAIRS = 20  # A shorter run of low scores may be one idiom with its many translations.


def _list_first(items: list[str]) -> str:
    """Only the first few are listed, so that the line stays short however many corpora there are."""
    if len(items) > _LISTED_CORPORA + 1:
        items = [*items[:_LISTED_CORPORA], f"{len(items) - _LISTED_CORPORA} more corpora"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _describe_blocks(manifest: Manifest, assessment: Assessment) -> str:
    if not assessment.blocks:
        return ""
    longest = max(assessment.blocks, key=lambda block: block.pairs)
    place = f"{longest.first:,} to {longest.last:,} of {manifest.name_of_corpus(longest.corpus)}"
    if assessment.block_count > 1:
        return f" {assessment.block_count:,} blocks of pairs are misaligned, and the longest is pairs {place}."
    return f" Pairs {place} are misaligned."


def _describe_selection(quality: QualityConfig) -> str:
    if quality.keep == 1:
        return "Training keeps them, since quality.keep is 1."
    if quality.keep != "auto":
        return f"Training {'gradually moves to' if quality.narrow_until else 'uses'} the best {quality.keep:.0%}."
    return "Training phases them out." if quality.narrow_until else "Training leaves them out."


def log_quality(manifest: Manifest, quality: QualityConfig, inspect_command: str | None) -> None:
    """Log what was judged bad, as a warning if any corpus is noisy. `inspect_command` shows the pairs, if known."""
    if manifest.quality is None:
        return
    keys_by_note: dict[str, list[str]] = {}
    for index, assessed in enumerate(manifest.quality.corpora):
        if assessed.note and assessed.note != NO_BAD_GROUP:
            keys_by_note.setdefault(assessed.note, []).append(manifest.name_of_corpus(index))
    for note, keys in keys_by_note.items():
        each = "" if len(keys) == 1 else "for each, "
        log.info("No pair of %s is judged by its score, since %s%s.", _list_first(keys), each, note)
    if not manifest.bad_pairs:
        return
    counts = [
        f"{corpus.bad_pairs:,} of the {corpus.pairs:,} pairs of {manifest.name_of_corpus(index)} "
        f"({corpus.bad_pairs / corpus.pairs:.1%})"
        for index, corpus in sorted(enumerate(manifest.corpora), key=lambda each: -each[1].bad_pairs)
        if corpus.bad_pairs
    ]
    has_long_block = any(block.pairs >= _LONG_BLOCK_PAIRS for block in manifest.quality.blocks)
    is_serious = has_long_block or min(manifest.good_fractions) <= 1 - NOISY_FRACTION
    blocks = _describe_blocks(manifest, manifest.quality)
    message = f"Judged bad: {_list_first(counts)}.{blocks} {_describe_selection(quality)}"
    if not is_serious:
        log.info("%s", message)
    elif inspect_command:
        log.warning("%s To see them, run: %s", message, inspect_command)
    else:
        log.warning("%s The inspect command shows them.", message)
