"""Chooses the pass over the user's files: that for one direction, or that for `data.directions`."""

from collections.abc import Iterator, Mapping

from raynmt.config.schema import Config, DataConfig
from raynmt.data import inputs
from raynmt.data.preparation import reading
from raynmt.data.preparation.directions import reading as directions_reading
from raynmt.data.synthetic.store import Translations
from raynmt.storage.location import Location


def read_input(
    config: Config, folder: Location | None, translated: Mapping[int, Translations] | None = None
) -> reading.InputText:
    """See `reading.read_all`."""
    read_all = directions_reading.read_all if config.data.directions else reading.read_all
    return read_all(config, folder, translated)


def training_targets(data: DataConfig) -> Iterator[str]:
    """The target of each training pair as it is read, in each direction that the pair serves."""
    training = directions_reading.TrainingRows(data)
    for index in range(len(inputs.training_corpora(data))):
        if not data.directions:
            yield from (target for _, target in reading.read_training_pairs(data, index, None))
            continue
        for row, pairs in training.read(index, None):
            for source, target, number in pairs:
                bitext = training.bitexts[number]
                yield from [row.texts[target]] * bitext.forward + [row.texts[source]] * bitext.backward
    if data.directions:
        training.check_listed()
