"""An M2M100 model with a generic tokenizer, which transformers loads without remote code."""

from pathlib import Path

import sentencepiece
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, processors
from torch import Tensor

from raynmt.corpus.vocabulary import SPACE_MARK, SPECIALS, Vocabulary
from raynmt.decoding.model_folder import ModelFolder
from raynmt.decoding.search import longest_translation
from raynmt.ragged import BOS, EOS, PAD, UNK

_TOKENS = {"bos_token_id": BOS, "pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": BOS}
_LAYER_NAMES = {
    "attention.query_key_value": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention.out": ["self_attn.out_proj"],
    "around_attention.norm": ["self_attn_layer_norm"],
    "source_attention.query": ["encoder_attn.q_proj"],
    "source_attention.key_value": ["encoder_attn.k_proj", "encoder_attn.v_proj"],
    "source_attention.out": ["encoder_attn.out_proj"],
    "around_source.norm": ["encoder_attn_layer_norm"],
    "up": ["fc1"],
    "down": ["fc2"],
    "around_feed_forward.norm": ["final_layer_norm"],
}


def _their_names(name: str) -> list[str]:
    """The M2M100 parameters that one of ours is cut into."""
    if name == "source_embedding":
        return ["model.shared.weight"]
    side, *path, kind = name.split(".")
    if not path:
        return [f"model.{side.removesuffix('_norm')}.layer_norm.{kind}"]
    return [f"model.{side}.layers.{path[0]}.{part}.{kind}" for part in _LAYER_NAMES[".".join(path[1:])]]


def _tokenizer(vocabulary: Vocabulary) -> transformers.PreTrainedTokenizerFast:
    source, ids = sentencepiece.SentencePieceProcessor(model_proto=vocabulary.stored), vocabulary.ids
    scores = [source.get_score(index) for index in range(len(vocabulary))]
    if all(score.is_integer() for score in scores):  # BPE's scores are ranks, and the unigram model's are logarithms.
        cuts = ((piece[:at], piece[at:]) for piece in vocabulary.pieces for at in range(1, len(piece)))
        merges = [cut for cut in cuts if cut[0] in ids and cut[1] in ids]
        tokenizer = Tokenizer(models.BPE(ids, merges, unk_token=SPECIALS[UNK], byte_fallback=True))
    else:
        tokenizer = Tokenizer(models.Unigram(list(zip(vocabulary.pieces, scores, strict=True)), UNK, True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Strip(), normalizers.Prepend(" "), normalizers.Replace(" ", SPACE_MARK)]
    )
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", EOS)])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace(SPACE_MARK, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        **dict(zip(("bos_token", "pad_token", "eos_token", "unk_token"), SPECIALS, strict=True)),
        extra_special_tokens=[vocabulary.pieces[tag] for tag in vocabulary.tags.values()],
        model_input_names=["input_ids", "attention_mask"],
        clean_up_tokenization_spaces=False,
    )


@torch.no_grad()
def write(folder: ModelFolder, weights: dict[str, Tensor], out: Path, quantization: str) -> None:
    spec, defaults = folder.spec, folder.defaults
    both = {"attention_heads": spec.heads, "ffn_dim": spec.inner, "layerdrop": 0.0}
    config = transformers.M2M100Config(
        vocab_size=spec.target_vocab,
        d_model=spec.width,
        encoder_layers=spec.encoder_layers,
        decoder_layers=spec.decoder_layers,
        activation_function=spec.activation,
        dropout=spec.dropout,
        attention_dropout=0.0,
        **{f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in both.items()},
        **_TOKENS,
    )
    model = transformers.M2M100ForConditionalGeneration(config)
    for parameter in model.parameters():
        parameter.zero_()  # Its linear layers have biases, and ours none.
    for name, weight in weights.items():
        theirs = _their_names(name)
        for their_name, part in zip(theirs, weight.chunk(len(theirs)), strict=True):
            model.get_parameter(their_name).copy_(part)
    model.generation_config = transformers.GenerationConfig(
        num_beams=defaults.beam,
        length_penalty=defaults.length_penalty if defaults.beam > 1 else None,
        max_length=longest_translation(defaults.max_length),
        min_new_tokens=1,
        suppress_tokens=folder.vocabularies.target.suppressed_ids,
        **_TOKENS,
    )
    transformers.logging.disable_progress_bar()
    model.save_pretrained(out)
    _tokenizer(folder.vocabularies.source).save_pretrained(out)
