"""Greedy translation with an exported model, by CTranslate2 or transformers and without raynmt."""

import json

import ctranslate2
import sentencepiece
import transformers


def with_ctranslate2(folder, sentences, files=("vocabulary", "vocabulary")):
    source, target = (sentencepiece.SentencePieceProcessor(f"{folder}/{name}.model") for name in files)
    options = json.loads((folder / "generation.json").read_text()) | {"beam_size": 1, "max_batch_size": 100}
    translator = ctranslate2.Translator(str(folder), intra_threads=1)  # Its threads become torch's too.
    results = translator.translate_batch(source.encode(sentences, out_type=str), **options)
    return [target.decode(result.hypotheses[0]) for result in results]


def with_transformers(folder, sentences):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    batches = (sentences[start : start + 100] for start in range(0, len(sentences), 100))
    outputs = (model.generate(**tokenizer(each, padding=True, return_tensors="pt"), num_beams=1) for each in batches)
    return [line for output in outputs for line in tokenizer.batch_decode(output, skip_special_tokens=True)]
