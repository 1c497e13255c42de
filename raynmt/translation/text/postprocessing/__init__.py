"""From a model's output to a sentence's translation.

`draft` restores the masked spans, terms and capitals. It calls `tag_projection`, and then `detokenization`.
"""
