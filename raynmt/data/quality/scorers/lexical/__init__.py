"""The default scorer, `lexical`. It needs no pretrained model, since it learns everything from the corpus itself.

- `scorer` fits and stores one `model.LexicalModel` for each corpus. Start reading at `model`.
- `words` splits text into hashed words, and `pairs` holds them in folds. `key_index` is their hash table.
- `sample` has the training sample, and makes synthetic negative examples from it.
- `features` combines a word translation table (`lexicon`), word `coverage` and a language model (`bigrams`).
- `language` finds sentences in the wrong language, and `held_out_check` a corpus that is not parallel at all.
"""
