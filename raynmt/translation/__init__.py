"""Translating with a trained model.

translator           `Translator`, the entry point: it loads models, and translates, scores and embeds text
pipeline             the default path of a line. It calls `repair`, which makes one or more `attempts` at each sentence
search/              beam search, sampling and constrained search, over one model or an ensemble
memory/              a translation memory: exact matches are taken from it, and near matches steer the search
text/                pre- and post-processing and the checks, none of which runs a model
long_lines           splitting a line that exceeds the model's length limit
output, warning_log  what the command writes, and `streaming` how it batches standard input
nbest                n-best lists and rescoring
"""
