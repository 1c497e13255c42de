"""Misaligned blocks as the report shows them: where they are in the user's files, and some realigned examples."""

import itertools
from dataclasses import dataclass
from functools import cached_property

from raynmt.config.schema import AlignedCorpus, Corpus, DataConfig, HubCorpus
from raynmt.data import formats, inputs, paths
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.formats.aligned import choose_files
from raynmt.data.inspection.examples import for_display
from raynmt.data.manifest import Manifest
from raynmt.data.quality.records import MisalignedBlock
from raynmt.errors import InputError
from raynmt.storage.location import Location

_BLOCKS_WITH_EXAMPLES = 4  # So many with an offset, and so many without.
_EXAMPLES = 3
_NAMED_FILES = 4


@dataclass(frozen=True)
class RealignedPair:
    """`realigned_target` is the target at the block's offset, if the block has one."""

    number: int
    source: str
    target: str
    realigned_target: str | None


@dataclass(frozen=True)
class BlockDescription:
    """`first_source` and `last_source` help to find its ends in an editor. Only the longest blocks have `examples`."""

    block: MisalignedBlock
    place: str
    first_source: str
    last_source: str
    examples: list[RealignedPair]


def _single_files(corpus: Corpus, options: formats.ReadOptions) -> list[Corpus]:
    """A corpus for each file, or each two aligned files, that a glob names."""
    if isinstance(corpus, AlignedCorpus):
        corpus = choose_files(corpus, options)
    if isinstance(corpus, tuple):
        return [(str(source), str(target)) for source, target in paths.aligned_files(corpus)]
    if isinstance(corpus, HubCorpus) or (isinstance(corpus, str) and paths.is_builtin(corpus)):
        return [corpus]
    if isinstance(corpus, str):
        return [str(file) for file in paths.expand(corpus)]
    return [corpus.model_copy(update={"file": str(file)}) for file in paths.expand(corpus.file)]


def file_names(corpus: Corpus) -> str:
    if isinstance(corpus, HubCorpus):
        return for_display(corpus.dataset)
    names = [for_display(Location(path).name) for path in paths.named_by(corpus)]
    return " and ".join(names if len(names) <= _NAMED_FILES else [names[0], f"{len(names) - 1} more files"])


def _unit(corpus: Corpus) -> str:
    """What a pair's number counts. Only in aligned plain-text files is it a line number."""
    names = file_names(corpus).lower()
    if isinstance(corpus, tuple) and not any(extension in names for extension in (".sgm", ".xml")):
        return "lines"
    return "units" if ".tmx" in names else "pairs"


@dataclass(frozen=True)
class _CorpusFiles:
    corpus: Corpus
    options: formats.ReadOptions

    @cached_property
    def _starts(self) -> list[tuple[Corpus, int]]:
        """Each file, and how many pairs come before it. The files of a glob are read again to count them."""
        files = _single_files(self.corpus, self.options)
        return list(zip(files, itertools.accumulate(map(self._count, files[:-1]), initial=0), strict=True))

    def _count(self, file: Corpus) -> int:
        try:
            return sum(1 for _ in formats.read_pairs(file, self.options))
        except InputError:
            return 0  # The corpus as a whole was read without an error, so this file is merely empty.

    def place(self, block: MisalignedBlock) -> str:
        (file, start), (last_file, last_start) = (
            [each for each in self._starts if each[1] < number][-1] for number in (block.first, block.last)
        )
        first, last = block.first - start, block.last - last_start
        if file == last_file:
            return f"{_unit(file)} {first:,} to {last:,} of {file_names(file)}"
        return f"{_unit(file)} {first:,} of {file_names(file)} to {last:,} of {file_names(last_file)}"


def _realigned(corpus: PreparedCorpus, block: MisalignedBlock, pairs_of_corpus: int) -> list[RealignedPair]:
    """The examples come from the middle of the block, since its ends are the least certain."""
    start, offset = max(block.first, (block.first + block.last - _EXAMPLES + 1) // 2), block.offset or 0
    numbers = [n for n in range(start, min(start + _EXAMPLES, block.last + 1)) if 1 <= n + offset <= pairs_of_corpus]
    pairs, shifted = corpus.look_up(block.corpus, numbers), corpus.look_up(block.corpus, [n + offset for n in numbers])
    return [
        RealignedPair(number, for_display(source), for_display(target), for_display(realigned) if offset else None)
        for number, (source, target), (_, realigned) in zip(numbers, pairs, shifted, strict=True)
    ]


def _files_of(manifest: Manifest, data: DataConfig, index: int) -> _CorpusFiles | None:
    """None if the pairs' numbers are no places in the user's files. A bitext's are that only in line-aligned files."""
    if manifest.bitexts:
        (given,), entry = inputs.corpora_of_bitexts(data, [manifest.bitexts[index]]), manifest.bitexts[index].entry
    else:
        given, entry = inputs.training_corpora(data)[index], index
    if given.synthetic or (manifest.bitexts and not isinstance(given.corpus, tuple | AlignedCorpus)):
        return None
    key = inputs.key_of_files(entry)
    return _CorpusFiles(
        given.corpus, formats.ReadOptions.from_config(given.direction.applied_to(data), key, check_text=False)
    )


def describe_blocks(corpus: PreparedCorpus, data: DataConfig, index: int) -> list[BlockDescription]:
    """The stored blocks of one corpus, the longest first. With `data.prepared`, the files are not known."""
    manifest = corpus.manifest
    blocks = [block for block in manifest.quality.blocks if block.corpus == index] if manifest.quality else []
    blocks.sort(key=lambda block: -block.pairs)
    longest = [block for block in blocks if block.offset][:_BLOCKS_WITH_EXAMPLES]
    longest += [block for block in blocks if not block.offset][:_BLOCKS_WITH_EXAMPLES]
    pairs = sum(part.pairs for part in manifest.text_parts if part.corpus == index)
    files = None if data.prepared else _files_of(manifest, data, index)
    described = []
    for block in blocks:
        place = files.place(block) if files else f"pairs {block.first:,} to {block.last:,}"
        (first_source, _), (last_source, _) = corpus.look_up(index, [block.first, block.last])
        examples = _realigned(corpus, block, pairs) if block in longest else []
        described.append(BlockDescription(block, place, for_display(first_source), for_display(last_source), examples))
    return described
