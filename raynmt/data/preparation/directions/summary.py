"""What preparing has left of each direction: the manifest's records of that, and a few lines for the user."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from raynmt.config.directions import Direction
from raynmt.config.schema import BalanceConfig, DataConfig
from raynmt.data.curriculum.balance import Balance
from raynmt.data.manifest import FORMAT_VERSION, Manifest, TrainedDirection, named_set
from raynmt.data.preparation.reading import InputText
from raynmt.errors import InputError, listed

log = logging.getLogger(__name__)
_SHOWN_DIRECTIONS = 8


def _check_emptied(emptied: Sequence[Direction], data: DataConfig) -> None:
    """A direction that the user listed must be trained. One that `both` or `all` found may be left out."""
    cause = f"No training pair is left for {listed(each.name for each in emptied)}"
    if not isinstance(data.directions, str):
        raise InputError(
            f"{cause}: all were filtered out, or share a sentence with a validation or test set. "
            "Give more pairs, or change data.directions."
        )
    log.warning("%s, which the model will not learn.", cause)


def with_directions(
    manifest: Manifest, sets: dict[str, pa.Table], text: InputText, target_tokens: Sequence[int], data: DataConfig
) -> tuple[Manifest, dict[str, pa.Table]]:
    """The manifest and the sets with the directions that have training pairs. `target_tokens` is `EncodeResult`'s."""
    pairs, tokens = Counter[Direction](), Counter[Direction]()
    for index, (bitext, size) in enumerate(zip(text.bitexts, manifest.corpora, strict=True)):
        for is_backward, direction in bitext.directions.items():
            pairs[direction] += size.pairs - size.bad_pairs
            tokens[direction] += target_tokens[is_backward * len(text.bitexts) + index]
    is_trained = np.array([pairs[each] > 0 for each in text.directions])
    if not is_trained.all():
        _check_emptied([each for each in text.directions if not pairs[each]], data)

    directions = [
        TrainedDirection(str(each.source_lang), str(each.target_lang), pairs[each], tokens[each])
        for each in text.directions
        if pairs[each]
    ]
    stored = {}
    for stem, table in sets.items():
        table = table.filter(is_trained[table["direction"].to_numpy()])
        indices = (np.cumsum(is_trained, dtype=np.int32) - 1)[table["direction"].to_numpy()]
        unique = np.unique_all(indices)
        for index, first_row, count in zip(unique.values, unique.indices, unique.counts.tolist(), strict=True):
            directions[index].set_sizes[stem] = count
            if tag := table["tag"][first_row].as_py():
                directions[index].set_tags[stem] = tag
        stored[stem] = table.select(["source", "target"]).append_column("direction", pa.array(indices))
    if not len(stored["valid"]):
        raise InputError("No direction is left with both training and validation pairs. Give more pairs.")
    if unvalidated := [each.name for each in directions if "valid" not in each.set_sizes]:
        why = "data.valid has none" if data.valid else "there are too few to hold any out"
        log.warning("Validation leaves out %s, since %s.", listed(unvalidated), why)

    bitexts = [
        dataclasses.replace(
            each,
            forward=each.forward and pairs[each.directions[False]] > 0,
            backward=each.backward and pairs[each.directions[True]] > 0,
        )
        for each in text.bitexts
    ]
    manifest = dataclasses.replace(
        manifest,
        format_version=FORMAT_VERSION,
        directions=directions,
        bitexts=bitexts,
        valid_pairs=len(stored["valid"]),
        test_pairs=len(stored.get("test", [])),
        valid_sets={name: rows for name in manifest.valid_sets if (rows := len(stored[named_set(name)]))},
    )
    return manifest, {stem: table for stem, table in stored.items() if len(table)}


def log_directions(manifest: Manifest, config: BalanceConfig) -> None:
    """A line for each direction, or with many for the largest and the smallest."""
    if not (directions := manifest.directions):
        return
    sizes = np.array([each.weight * (each.pairs - each.bad_pairs) for each in manifest.corpora])
    shares = Balance(manifest.sum_by_direction(sizes), config.max_repeats).first_shares(config, directions)
    width = max(len(each.name) for each in directions)
    lines = [
        f"  {each.name:<{width}} {each.pairs:>11,} pairs, {share:6.2%} of training; "
        f"{each.set_sizes.get('valid', 0):,} to validate"
        for each, share in sorted(zip(directions, shares, strict=True), key=lambda item: -item[0].pairs)
    ]
    if len(lines) > _SHOWN_DIRECTIONS + 1:
        half = _SHOWN_DIRECTIONS // 2
        lines[half:-half] = [f"  ... and {len(lines) - _SHOWN_DIRECTIONS:,} more"]
    languages = {code for each in directions for code in (each.source_lang, each.target_lang)}
    heading = f"{len(directions):,} direction{'s' * (len(directions) > 1)} in {len(languages):,} languages"
    shown = f"at a temperature of {config.temperature:g}" if config.by == "temperature" else "at the start"
    log.info("%s, with their shares %s:\n%s", heading, shown, "\n".join(lines))
