"""A folder of a published model, as transformers or CTranslate2 alone runs it."""

import json
import warnings

import ctranslate2
import torch
import transformers


def load_tokenizer(folder, codes=None):
    languages = dict(zip(("src_lang", "tgt_lang"), codes, strict=True)) if codes else {}
    with warnings.catch_warnings(action="ignore"):  # MarianTokenizer asks for a package that it does not use.
        return transformers.AutoTokenizer.from_pretrained(folder, **languages)


class Transformers:
    """`codes` are the tokenizer's languages. An export needs none."""

    def __init__(self, folder, prompt="", codes=None):
        transformers.logging.disable_progress_bar()
        self.model, self.report = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        self.tokenizer, self.prompt = load_tokenizer(folder, codes), prompt
        self.has_forced_code = self.model.config.model_type == "m2m_100"

    def source_ids(self, sentences):
        return self.tokenizer([self.prompt + sentence for sentence in sentences]).input_ids

    def target_ids(self, sentences):
        return self.tokenizer(text_target=sentences).input_ids

    def _inputs(self, sentences):
        return self.tokenizer([self.prompt + sentence for sentence in sentences], padding=True, return_tensors="pt")

    @torch.no_grad()
    def token_scores(self, source, target):
        """The log-probability of each token of the target, but not of a forced language."""
        labels = torch.tensor(self.target_ids([target]))
        logits = self.model(**self._inputs([source]), labels=labels).logits
        return logits.log_softmax(2).gather(2, labels[..., None])[0, int(self.has_forced_code) :, 0]

    def decode(self, rows):
        return [line.strip() for line in self.tokenizer.batch_decode(rows, skip_special_tokens=True)]

    def greedy(self, sentences, **settings):
        return self.model.generate(**self._inputs(sentences), num_beams=1, **settings).tolist()


class CTranslate2:
    """Used as CTranslate2's guide uses a model that its own converter made."""

    def __init__(self, folder, prompt=""):
        self.tokenizer, self.prompt = load_tokenizer(folder), prompt
        self.translator = ctranslate2.Translator(str(folder), intra_threads=1)
        self.settings = json.loads((folder / "generation.json").read_text()) | {"beam_size": 1}
        self.target_prefix = json.loads((folder / "prefixes.json").read_text())["target"]

    def pieces(self, sentences):
        rows = self.tokenizer([self.prompt + sentence for sentence in sentences]).input_ids
        if getattr(self.tokenizer, "separate_vocabs", False):  # Its own method would look in the target's table.
            by_id = {index: piece for piece, index in self.tokenizer.encoder.items()}
            return [[by_id[token] for token in row] for row in rows]
        return [self.tokenizer.convert_ids_to_tokens(row) for row in rows]

    def greedy(self, sentences, **settings):
        """The pieces of each translation, after the forced ones."""
        prefixes = [self.target_prefix] * len(sentences) if self.target_prefix else None
        results = self.translator.translate_batch(self.pieces(sentences), prefixes, **self.settings | settings)
        return [result.hypotheses[0][len(self.target_prefix) :] for result in results]
