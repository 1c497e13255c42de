"""The families of published models that raynmt imports and exports. Each is one file, and one entry in `registry`.

family             the base class
encoder_decoder    what the families with an encoder share, and `bart` what Marian, M2M100 and NLLB share
hf_tokenizers      reading and writing transformers' tokenizer files
decoder_only       what the language models share. It reads `rope` and their `language_model_tokenizer`
known_prompts      the prompts of published translation models, and the defaults for the others
"""
