"""The writers of `raynmt export`, from which `model_io.exporting` chooses.

imported_to_transformers        an imported model, as its own family
own_to_transformers             a Transformer that raynmt trained from scratch, as an M2M100
own_to_t5gemma                  the config and the weights of one with RoPE, which becomes a T5Gemma instead
to_ctranslate2                  either kind, if it has an encoder
language_model_to_ctranslate2   a language model
language_model_files            its prompt and its generation settings, for every format
directions_file                 how to ask a multilingual model for each direction, for every format
to_peft                         an imported model's adapter alone
"""
