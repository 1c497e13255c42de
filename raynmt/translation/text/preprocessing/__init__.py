"""From a line to the sentences that a model reads.

`segmentation` runs once for a line. It calls `layout`, `masking` and `sentence_splitting`, in that order.
`model_input` runs for each attempt at a sentence.
"""
