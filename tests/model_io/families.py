"""Small random models of each published family, made and saved by transformers' own classes."""

import functools
import io
import json
import random
import warnings
from dataclasses import dataclass

import sentencepiece
import torch
import transformers
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers.tokenization_utils_base import generate_merges

ENGLISH = "the a black white small old cat dog horse goat fox sees follows likes near river house and this my"
FRENCH = "le la un une noir blanc petit vieux chat chien cheval chèvre renard voit suit aime près de rivière été"
NLLB_CODES = ["eng_Latn", "fra_Latn", "deu_Latn", "zho_Hans", "zho_Hant"]
NLLB_CODES += ["arb_Arab", "spa_Latn", "fur_Latn", "ita_Latn"]
UNTIDY = [
    "The cat  sees\ta dog\u00a0.",
    "ﬁve ｃａｔｓ… ½ ™",
    "猫 sees 🐈‍⬛ and ŋɛ ŋ",
    "zero\u200bwidth \u200b soft\u00adhyphen \u200b",
    "a \u2581 mark\u2581 x\u0301\u0323 \u0301 \x7f",
    "près de la rivière, l'été ?!",
    "",
]


def text(words, count, seed=0):
    rng = random.Random(seed)
    return [
        " ".join(rng.choices(words.split(), k=rng.randint(2, 7))).capitalize() + rng.choice(".?!,:")
        for _ in range(count)
    ]


@functools.cache
def _sentencepiece(side, model_type, **options):
    prompts = ["translate English to French: translate English to German: Romanian Spanish"] * 5
    lines = {"source": text(ENGLISH, 150), "target": text(FRENCH, 150)}
    lines["both"] = lines["source"] + lines["target"] + prompts
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines[side]),
        model_writer=model,
        model_type=model_type,
        vocab_size=170,
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def _pieces(model):
    return [each.piece for each in ModelProto.FromString(model).pieces]


def _charsmap(model):
    return ModelProto.FromString(model).normalizer_spec.precompiled_charsmap


def _write_table(file, pieces):
    file.write_text(json.dumps({piece: index for index, piece in enumerate(dict.fromkeys(pieces))}))
    return str(file)


def _bart_sizes(**more):
    sizes = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 2, "scale_embedding": True}
    for stack in ("encoder", "decoder"):
        sizes |= {f"{stack}_attention_heads": 2, f"{stack}_ffn_dim": 24}
    return sizes | more


def _marian(folder, codes=(), separate=False):
    models = {side: _sentencepiece(side, "unigram") for side in ("source", "target")}
    for side, model in models.items():
        (folder / f"{side}.spm").write_bytes(model)
    source, target = (sorted(_pieces(model)[3:]) for model in models.values())
    if separate:  # As in published ones, both tables have one size.
        size = max(len(source), len(target))
        source, target = (side + [f"filler{n}" for n in range(size - len(side))] for side in (source, target))
    table = _write_table(
        folder / "vocab.json", ["</s>", "<unk>", *codes, *source, *([] if separate else target), "<pad>"]
    )
    target_table = _write_table(folder / "target_vocab.json", ["</s>", "<unk>", *target, "<pad>"]) if separate else None
    tokenizer = transformers.MarianTokenizer(
        *(str(folder / f"{side}.spm") for side in models),
        table,
        target_table,
        source_lang="en",
        target_lang="ROMANCE" if codes else "fr",
        separate_vocabs=separate,
    )
    size = tokenizer.vocab_size
    config = transformers.MarianConfig(
        **_bart_sizes(vocab_size=size, activation_function="swish", share_encoder_decoder_embeddings=not separate),
        pad_token_id=size - 1,
        decoder_start_token_id=size - 1,
    )
    model = _randomized(transformers.MarianMTModel(config))
    for stack in (model.model.encoder, model.model.decoder):
        stack.embed_tokens.weight.data[-1] = 0
    model.generation_config.update(bad_words_ids=[[size - 1]], num_beams=4)
    return model, tokenizer


def _m2m100_model(rows):
    return _randomized(
        transformers.M2M100ForConditionalGeneration(transformers.M2M100Config(**_bart_sizes(vocab_size=rows)))
    )


def _m2m100(folder):
    model = _sentencepiece("both", "bpe")
    (folder / "sentencepiece.bpe.model").write_bytes(model)
    table = _write_table(folder / "vocab.json", ["<s>", "<pad>", "</s>", "<unk>", *sorted(_pieces(model)[3:])])
    tokenizer = transformers.M2M100Tokenizer(table, str(folder / "sentencepiece.bpe.model"))
    return _m2m100_model(tokenizer.vocab_size + 100 + 8), tokenizer


def _nllb(folder):
    model = _sentencepiece("both", "bpe")
    (folder / "sentencepiece.bpe.model").write_bytes(model)
    vocab = {piece: index for index, piece in enumerate(["<s>", "<pad>", "</s>", "<unk>", *_pieces(model)[3:]])}
    merges = generate_merges(vocab)
    vocab |= {piece: len(vocab) + index for index, piece in enumerate([*NLLB_CODES, "<mask>"])}
    tokenizer = transformers.NllbTokenizer(
        vocab, merges, _spm_precompiled_charsmap=_charsmap(model), extra_special_tokens=NLLB_CODES
    )
    return _m2m100_model(len(tokenizer) + 2), tokenizer


def _t5_parts(folder, model, gated, sentinels, config, **special):
    (folder / "spiece.model").write_bytes(model)
    vocab = [(each.piece, each.score) for each in ModelProto.FromString(model).pieces]
    vocab += [(f"<extra_id_{number}>", 0.0) for number in reversed(range(sentinels))]
    tokenizer = transformers.T5Tokenizer(
        vocab, _spm_precompiled_charsmap=_charsmap(model), extra_ids=sentinels, **special
    )
    config = config | {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 3, "num_decoder_layers": 2, "num_heads": 2}
    config |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12, "decoder_start_token_id": 0}
    if gated:
        config |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=len(tokenizer) + 3, **config))
    if gated:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    return _randomized(model), tokenizer


def _t5(folder, gated=False):
    model = _sentencepiece("both", "unigram", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    names = {"fr": "French", "de": "German"}
    tasks = {f"translation_en_to_{code}": {"prefix": f"translate English to {name}: "} for code, name in names.items()}
    return _t5_parts(folder, model, gated, 4, {"task_specific_params": tasks}, clean_up_tokenization_spaces=not gated)


def _madlad(folder):
    model = _sentencepiece("both", "unigram", user_defined_symbols="<2de>,<2en>,<2fr>,<2fr_CA>")
    return _t5_parts(folder, model, True, 0, {"pad_token_id": 1, "eos_token_id": 2}, pad_token="<s>")


@torch.no_grad()
def _randomized(model):
    """No bias stays at zero, and no gain at one."""
    generator = torch.Generator().manual_seed(1)
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if "embed_positions" not in name:
            noise = 0.3 * torch.randn(tensor.shape, generator=generator)
            tensor.copy_(noise + ("layer_norm.weight" in name))
    return model.eval()


@dataclass(frozen=True)
class Variant:
    """`prompt` is what a user of transformers writes before the text. `codes` are the tokenizer's two languages."""

    make: object
    prompt: str = ""
    codes: tuple[str, str] | None = None
    source_lang: str = "en"
    target_lang: str = "fr"


VARIANTS = {
    "marian": Variant(_marian),
    "marian-codes": Variant(functools.partial(_marian, codes=(">>fra<<", ">>spa<<", ">>ita<<")), ">>fra<< "),
    "marian-separate": Variant(functools.partial(_marian, separate=True)),
    "m2m100": Variant(_m2m100, codes=("en", "fr")),
    "nllb": Variant(_nllb, codes=("eng_Latn", "fra_Latn")),
    "t5": Variant(_t5, "translate English to French: "),
    "flan-t5": Variant(functools.partial(_t5, gated=True), "translate English to French: "),
    "madlad": Variant(_madlad, "<2fr> "),
}


def save(name, folder):
    """Write the model as a repository has it: all that `save_pretrained` writes, and the SentencePiece models."""
    folder.mkdir(parents=True, exist_ok=True)
    transformers.logging.disable_progress_bar()
    with warnings.catch_warnings(action="ignore"):  # MarianTokenizer asks for a package that it does not use.
        model, tokenizer = VARIANTS[name].make(folder)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "README.md").write_text("---\nlicense: cc-by-4.0\n---\nA random model.\n")
    return VARIANTS[name]
