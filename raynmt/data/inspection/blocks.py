"""Shifted blocks as the page shows them: where they are in the user's files, and some pairs as they would fit."""

import itertools
from dataclasses import dataclass
from functools import cached_property

from raynmt.config.schema import Corpus, DataConfig, HubCorpus
from raynmt.data import formats, inputs, paths
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.inspection.examples import shown
from raynmt.data.quality.records import ShiftedBlock
from raynmt.errors import InputError
from raynmt.storage.location import Location

_BLOCKS_WITH_EXAMPLES = 4  # Of those with an offset, and of those without.
_EXAMPLES = 3


@dataclass(frozen=True)
class Realigned:
    """`fitting_target` is that of the pair at the block's offset, if it has one."""

    number: int
    source: str
    target: str
    fitting_target: str | None


@dataclass(frozen=True)
class ShownBlock:
    """`first_source` and `last_source` are for finding its ends in an editor. Only the longest have `examples`."""

    block: ShiftedBlock
    place: str
    first_source: str
    last_source: str
    examples: list[Realigned]


def _single_files(corpus: Corpus) -> list[Corpus]:
    """A corpus for each file, or each two aligned files, that a glob names."""
    if isinstance(corpus, tuple):
        return [(str(source), str(target)) for source, target in paths.aligned_files(corpus)]
    if isinstance(corpus, HubCorpus) or (isinstance(corpus, str) and paths.is_builtin(corpus)):
        return [corpus]
    if isinstance(corpus, str):
        return [str(file) for file in paths.expand(corpus)]
    return [corpus.model_copy(update={"file": str(file)}) for file in paths.expand(corpus.file)]


def file_names(corpus: Corpus) -> str:
    if isinstance(corpus, HubCorpus):
        return shown(corpus.dataset)
    files = corpus if isinstance(corpus, tuple) else [corpus if isinstance(corpus, str) else corpus.file]
    return " and ".join(shown(Location(path).name) for path in files)


def _unit(corpus: Corpus) -> str:
    """What a pair's number counts. In other files, headers and entries without a translation have no number."""
    names = file_names(corpus).lower()
    if isinstance(corpus, tuple) and not any(ending in names for ending in (".sgm", ".xml")):
        return "lines"
    return "units" if ".tmx" in names else "pairs"


@dataclass(frozen=True)
class _Files:
    corpus: Corpus
    options: formats.ReadOptions

    @cached_property
    def _starts(self) -> list[tuple[Corpus, int]]:
        """Each file, and how many pairs come before it. The files of a glob are read again to count them."""
        files = _single_files(self.corpus)
        return list(zip(files, itertools.accumulate(map(self._count, files[:-1]), initial=0), strict=True))

    def _count(self, file: Corpus) -> int:
        try:
            return sum(1 for _ in formats.read_pairs(file, self.options))
        except InputError:
            return 0  # The whole corpus was read without a fault, so this file has only been refused for being empty.

    def place(self, block: ShiftedBlock) -> str:
        (file, start), (last_file, last_start) = (
            [each for each in self._starts if each[1] < number][-1] for number in (block.first, block.last)
        )
        first, last = block.first - start, block.last - last_start
        if file == last_file:
            return f"{_unit(file)} {first:,} to {last:,} of {file_names(file)}"
        return f"{_unit(file)} {first:,} of {file_names(file)} to {last:,} of {file_names(last_file)}"


def _realigned(corpus: PreparedCorpus, block: ShiftedBlock, pairs_of_corpus: int) -> list[Realigned]:
    """From the middle of the block, since its ends are the least sure."""
    start, offset = max(block.first, (block.first + block.last - _EXAMPLES + 1) // 2), block.offset or 0
    numbers = [n for n in range(start, min(start + _EXAMPLES, block.last + 1)) if 1 <= n + offset <= pairs_of_corpus]
    pairs, partners = corpus.look_up(block.corpus, numbers), corpus.look_up(block.corpus, [n + offset for n in numbers])
    return [
        Realigned(number, shown(source), shown(target), shown(fitting) if offset else None)
        for number, (source, target), (_, fitting) in zip(numbers, pairs, partners, strict=True)
    ]


def describe_blocks(corpus: PreparedCorpus, data: DataConfig, index: int) -> list[ShownBlock]:
    """The stored blocks of one corpus, the longest first. With `data.prepared`, the files are not known."""
    manifest = corpus.manifest
    blocks = [block for block in manifest.quality.blocks if block.corpus == index] if manifest.quality else []
    blocks.sort(key=lambda block: -block.pairs)
    longest = [block for block in blocks if block.offset][:_BLOCKS_WITH_EXAMPLES]
    longest += [block for block in blocks if not block.offset][:_BLOCKS_WITH_EXAMPLES]
    pairs = sum(part.pairs for part in manifest.text_parts if part.corpus == index)
    key = f"data.extra.{index - 1}.corpus" if index else "data.train"
    given = None if data.prepared else inputs.training_corpora(data)[index]
    files = None
    if given and not given.synthetic:
        options = formats.ReadOptions.from_config(given.direction.applied_to(data), key, check_text=False)
        files = _Files(given.corpus, options)
    described = []
    for block in blocks:
        place = files.place(block) if files else f"pairs {block.first:,} to {block.last:,}"
        (first_source, _), (last_source, _) = corpus.look_up(index, [block.first, block.last])
        examples = _realigned(corpus, block, pairs) if block in longest else []
        described.append(ShownBlock(block, place, shown(first_source), shown(last_source), examples))
    return described
