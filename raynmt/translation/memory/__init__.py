"""Using a translation memory when translating.

memory       `Memory`, which a user reads once and passes to many calls, and which follows its files
index        the units as arrays, and the lookups: exact, by template and by edit distance. `cache` keeps it on disk
match        the records `Unit` and `Match`, and the bands of similarity. `match_log` reports them
recall       the path of a line: what the memory has is taken from it, and the rest goes to the model
parts        a line's passages and sentences, each of which may have a match of its own
adaptation   putting new numbers and placeholders into a unit's translation, where that is certain to be right
examples     near matches as the model reads them. `translation.search.steering` mixes them into the search
leaks        checking that a steered translation has not taken over what only its near match says
"""
