"""Catalogues of gettext.

catalogue    the document: which entries are translated, their flags and comments, and the header
syntax       reading entries with their offsets, and writing a string
messages     one msgstr: its plural form, and the count that gives it the right grammar
directives   the format strings that `msgfmt --check-format` checks
"""
