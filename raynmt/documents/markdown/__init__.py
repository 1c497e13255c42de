"""Markdown: CommonMark with GitHub's tables, and the syntax that site generators add.

blocks         the document: where its paragraphs, headings, cells and blocks of HTML are
inlines        the content of one of those, and writing it so that it parses as it should
front_matter   the title and the description in a page's YAML
"""
