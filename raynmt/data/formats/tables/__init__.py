"""Finding the source and the target in tabular data. CSV, TSV, Excel, JSON, Parquet and datasets all use this.

- `rows`: tables with rows of cells, which may have a title and a header.
- `records`: objects with named fields, which may be nested.
- `columns`: choosing the two columns or fields, by their names and their contents.
- `column_names`: what a column's name says, such as a language or the role of source.
- `language_columns`: all the columns that are named after a language.
- `row_filter`: keeping rows by their language and status columns.
"""
