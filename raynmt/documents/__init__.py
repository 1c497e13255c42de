"""Translating whole files and fragments of markup, so that only their prose changes. Nothing here runs a model.

A document keeps its text, finds the segments in it, and splices their translations in. So the rest is never rewritten.

document         `Document`, which each format implements: `lines` to translate, and `write` for their results
content          plain text with inline codes
segments         the line that a model reads for such content, and the way back
wrapping         spreading a translation over its source's lines
tree, markup     the element tree with its offsets, and the segments of a tree of HTML or XML
html, xml        those two syntaxes, for pages and for a server's fragments
xliff/, po/, subtitles/, markdown/   the other formats
files            a file's format and encoding
"""
