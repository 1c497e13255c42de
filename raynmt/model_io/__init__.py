"""Models on disk: raynmt's own model folder, and conversion from and to other libraries' formats.

model_folder   the stored format, which every command opens
languages      the directions that a model has, choosing one, and the tokens that ask for it
adapter        the factors of a model that was trained with LoRA, and merging them as its weights are read
importing      `raynmt import`. It reads a `repository` (a folder or the Hub) and its `weight_files`, and notes `origin`
families       one adapter for each family of published models, and their `registry`
exporting      `raynmt export`, with a writer for each format in `export`
inheritance    initializing a model from a parent's weights, for fine-tuning
"""
