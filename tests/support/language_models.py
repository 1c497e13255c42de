"""Small random language models of each family, made and saved by transformers' own classes.

`imported_language_model(name, folder)` gives a model folder, and `save_language_model` only transformers' files.
"""

import functools
import json

import tokenizers
import torch
import transformers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

import raynmt
from tests.model_io.families import ENGLISH, FRENCH, text

BARE_PROMPT = "{source_language}: {source}\n{target_language}:"
SPECIAL_TOKENS = ["<pad>", "<eos>", "<bos>", "<unk>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>{{ '\n' }}"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WINDOW = 6
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6}
_GEMMA = {"sliding_window": WINDOW, "query_pre_attn_scalar": 9}
_GEMMA3 = _GEMMA | {
    "layer_types": None,
    "sliding_window_pattern": 2,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
_LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}

# Each family's model type, the kind of its tokenizer, and its config. Together they use every field of the spec.
VARIANTS = {
    "llama": ("llama", "bytes", {"tie_word_embeddings": True}),
    "llama-scaled": (
        "llama",
        "sentencepiece",
        {"attention_bias": True, "mlp_bias": True, "rope_scaling": {"rope_type": "llama3", "factor": 8.0} | _LLAMA3},
    ),
    "mistral": ("mistral", "metaspace", {"sliding_window": WINDOW, "rope_theta": 500.0}),
    "qwen2": ("qwen2", "bytes", {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}),
    "qwen3": (
        "qwen3",
        "bytes",
        {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}},
    ),
    "gemma2": ("gemma2", "gemma", _GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", "gemma", _GEMMA3),
    "gemma3-multimodal": ("gemma3", "gemma", _GEMMA3),
    "hunyuan": ("hunyuan_v1_dense", "bytes", {"rope_scaling": {"rope_type": "dynamic", "alpha": 50.0, "factor": 1.0}}),
}


@functools.cache
def _tokenizer_json(kind):
    """`bytes` is byte-level BPE as Qwen has it. The others are SentencePiece's BPE in its three published forms."""
    pairs = zip(text(ENGLISH, 100), text(FRENCH, 100), strict=True)
    lines = [f"English: {source}\nFrench: {target}\n" for source, target in pairs]
    lines += ["Translate the following text from English into French. user assistant"] * 20
    if kind == "bytes":
        tokenizer = tokenizers.Tokenizer(models.BPE())
        tokenizer.normalizer = normalizers.NFC()
        steps = [pre_tokenizers.Split(Regex(_QWEN_WORDS), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
        options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": SPECIAL_TOKENS}
        tokenizer.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=420, show_progress=False, **options))
        return tokenizer.to_str()

    learner = tokenizers.Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=160, show_progress=False)
    learner.train_from_iterator("".join(lines).splitlines(), trainer)
    learnt = json.loads(learner.to_str())["model"]
    pieces = [*SPECIAL_TOKENS, *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    vocab, merges = {piece: index for index, piece in enumerate(pieces)}, list(map(tuple, learnt["merges"]))
    tokenizer = tokenizers.Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in SPECIAL_TOKENS])
    spaces = normalizers.Replace(" ", "▁")
    if kind == "metaspace":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = spaces if kind == "gemma" else normalizers.Sequence([normalizers.Prepend("▁"), spaces])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps if kind == "gemma" else [*steps, decoders.Strip(" ", left=1)])
    tokenizer.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 2)])
    return tokenizer.to_str()


def _model(model_type, keys):
    config = transformers.AutoConfig.for_model("gemma3_text" if model_type == "gemma3" else model_type, **keys)
    if model_type == "gemma3":
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = transformers.Gemma3Config(
            text_config=config, vision_config=vision | {"image_size": 8, "patch_size": 4}, mm_tokens_per_image=4
        )
    model = transformers.AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(1)
    for name, tensor in model.named_parameters():  # No bias stays at zero, and no gain at one.
        is_gain = "norm" in name and "gemma" not in model_type
        tensor.data.copy_(0.3 * torch.randn(tensor.shape, generator=generator) + is_gain)
    return model


def save_language_model(name, folder, dtype=torch.float32, chat_template=CHAT_TEMPLATE, **config):
    """Write the variant `name` as a repository has it, with two layers unless `config` says otherwise."""
    model_type, kind, keys = VARIANTS[name]
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(_tokenizer_json(kind)),
        chat_template=chat_template,
        **{f"{role}_token": f"<{role}>" for role in ("pad", "eos", "bos", "unk")},
    )
    ids = {"vocab_size": len(tokenizer) + 3, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    model = _model(model_type, json.loads(json.dumps(_SIZES | {"num_hidden_layers": 2} | ids | keys | config)))
    model.generation_config.eos_token_id = [1, SPECIAL_TOKENS.index("<|im_end|>")]
    model.to(dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "README.md").write_text("---\nlicense: apache-2.0\n---\nA random model.\n")
    return folder


def imported_language_model(name, folder, chat=True, **options):
    """Save the variant in `folder/published`, and return `folder/model`, its import from English to French.

    Without `chat` the prompt is `BARE_PROMPT`. `options` are those of `save_language_model`.
    """
    published, prompt = save_language_model(name, folder / "published", **options), None if chat else BARE_PROMPT
    raynmt.import_model(published, out=folder / "model", source_lang="en", target_lang="fr", prompt=prompt, chat=chat)
    return folder / "model"
