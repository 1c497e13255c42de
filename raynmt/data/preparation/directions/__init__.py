"""What `prepare` does differently under `data.directions`.

The unit of storage is then the *bitext*: the pairs that one entry of the config has in two languages. To the other
stages each bitext is a corpus, so its pairs are scored, filtered and encoded once, whichever directions they serve.

- `languages` matches a file's language labels to the run's languages, and `pairing` makes pairs of a row's texts.
- `reading` is the single pass over the user's files, and `stages` has the tasks that differ.
- `holdout` chooses validation pairs for every direction, and `sampling` the text that the vocabulary is learnt from.
- `summary` describes the directions, for the manifest and in the log.
"""
