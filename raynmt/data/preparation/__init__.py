"""`prepare`: from the user's files to a stored corpus of encoded pairs.

- `pipeline` runs the stages in order and commits the corpus. Start reading there. `stages` has their tasks.
- `reading` copies the text into the corpus's folder, together with any `user_scores`. `preview` shows its first pairs.
- `filters` has the rule-based filters, which include the user's own `rules`.
- `alignment` refuses a corpus that is not parallel, and `holdout` chooses a validation set.
- `directions/` has what differs under `data.directions`, and `readers` chooses between the two ways of reading.
- `inherited` is the interface to the vocabularies of a model that is being fine-tuned.
"""
