"""The writers of `raynmt export`, from which `model_io.exporting` chooses.

imported_to_transformers   an imported model, as its own family
own_to_transformers        a Transformer that raynmt trained from scratch, as an M2M100
to_ctranslate2             either kind
"""
