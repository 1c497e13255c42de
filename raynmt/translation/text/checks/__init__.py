"""What a translation must keep of its source, checked without a reference.

`checker` has the checks and their warnings. `numerals`, `units` and `names` find what it compares. `answers`
has the further checks of what a language model writes.
"""
