"""What a translation must keep of its source, checked without a reference.

`checker` has the checks and their warnings. `numerals`, `units` and `names` find what it compares.
"""
