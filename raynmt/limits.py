"""The limits that hold wherever raynmt reads text. `docs/corpora.md` states them for users."""

MAX_LINE = 2**22  # Characters in a line, a cell or a segment. A book on one line is a quarter of this.
MAX_NESTING = 100  # Levels of XML elements, or of JSON and YAML lists and objects.
MAX_EXPANSION = 500  # Of an archive. Text shrinks 3 to 10 times, and a very repetitive corpus some 100 times.
MAX_SENTENCE_TOKENS = 2048  # In a text that a model reads whole. Attention costs the square of the length.
