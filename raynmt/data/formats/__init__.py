"""Reads a corpus in any supported format as one stream of sentence pairs: `read_pairs(corpus, options)`.

- `reading` is the entry point. `options` has the record that callers pass, and `corpus_file` what each reader gets.
- `multiway` reads a corpus in all its languages at once, for `data.directions`.
- `registry` lists the formats, and says how to add one. Each has a module: `csv_tsv`, `xlsx`, `json_records`,
  `parquet`, `tmx`, `tbx`, `xliff`, `po` and `wmt`. `aligned` and `sgml` read one file for each language, and `hubs`
  reads Hugging Face datasets and sacreBLEU's test sets.
- Shared by the readers: `tables` (finding the two columns), `xml_stream`, `inline_tags`, `segment_states`,
  `language_labels`, `language_id`, `file_names`, and `notes` (their log).
- `plausibility` refuses a corpus that is not text.
- `glossaries` reads a corpus as terms, and `memories` as a translation memory.
"""

from raynmt.data.formats.aligned import read_sentences
from raynmt.data.formats.corpus_file import Pair
from raynmt.data.formats.options import ReadOptions
from raynmt.data.formats.reading import read_pairs
from raynmt.data.formats.registry import BILINGUAL_EXTENSIONS, UnusedKeyError, is_bilingual

__all__ = [
    "BILINGUAL_EXTENSIONS",
    "Pair",
    "ReadOptions",
    "UnusedKeyError",
    "is_bilingual",
    "read_pairs",
    "read_sentences",
]
