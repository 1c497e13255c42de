"""Tokenizers: text to token ids and back.

- `tokenizer` has the interface, `Vocabulary`. `fit` measures how well one covers a text.
- `vocabulary` has raynmt's own subword and word vocabularies, which `learning` trains. It also has `Vocabularies`,
  which saves and loads the two sides of any kind.
- `published` is an imported model's tokenizer. `tokenizer_record` is its stored form, and `segmenters` run it.
- `prompted` is a language model's. `whole_tokenizer` runs it, and `prompts` and `chat_template` write its prompt.
- `edits` and `normalization` change an imported vocabulary for fine-tuning, and `language_codes` finds its languages.
"""
