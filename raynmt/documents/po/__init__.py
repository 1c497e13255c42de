"""Catalogues of gettext.

catalogue    the document: which entries are translated, their flags and comments, and the header
syntax       reading entries with their offsets, and writing a string
messages     one msgstr: its plural form, and the count that gives it the right grammar
plurals      a language's rule for plurals, and the counts that take each form
directives   the format strings that `msgfmt --check-format` checks
"""
