"""Corpora of which a model writes one side: their input, and the store of their translations.

`raynmt.data.synthetic.generation` does the translating, so that nothing here needs torch.
"""
