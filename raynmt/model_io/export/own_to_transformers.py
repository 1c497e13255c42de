"""Exporting a Transformer that raynmt trained from scratch, as transformers' M2M100, or with RoPE as its T5Gemma."""

from pathlib import Path

import sentencepiece
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, processors
from torch import Tensor

from raynmt.model_io.export import own_to_t5gemma
from raynmt.model_io.families import bart
from raynmt.model_io.families.hf_tokenizers import merges_by_rank
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.spec import ModelSpec, longest_translation
from raynmt.models.tensor_files import StoredTensor, write_tensors
from raynmt.vocab.vocabulary import SPACE_MARK, Subwords

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_tanh": "gelu_new", "swish": "swish"}


def config_to_hf(spec: ModelSpec) -> transformers.M2M100Config:
    return transformers.M2M100Config(
        architectures=[transformers.M2M100ForConditionalGeneration.__name__],
        dtype="float32",
        vocab_size=spec.target_vocab,
        d_model=spec.width,
        encoder_layers=spec.encoder_layers,
        decoder_layers=spec.decoder_layers,
        encoder_attention_heads=spec.heads,
        decoder_attention_heads=spec.heads,
        encoder_ffn_dim=spec.inner,
        decoder_ffn_dim=spec.inner,
        encoder_layerdrop=0.0,
        decoder_layerdrop=0.0,
        activation_function=_ACTIVATIONS[spec.activation],
        scale_embedding=spec.scale_embedding,
        dropout=spec.dropout,
        attention_dropout=0.0,
        pad_token_id=spec.tokens.pad,
        eos_token_id=spec.tokens.eos,
        decoder_start_token_id=spec.tokens.decoder_start,
    )


def weights_to_hf(spec: ModelSpec, weights: dict[str, StoredTensor]) -> dict[str, Tensor | StoredTensor]:
    tensors: dict[str, Tensor | StoredTensor] = {}
    for name, weight in weights.items():
        theirs = [bart.EMBEDDINGS.shared] if name == "source_embedding" else bart.hf_names(name)
        for their_name, rows in zip(theirs, weight.chunk(len(theirs)), strict=True):
            tensors[their_name] = rows
            if name != "source_embedding":  # M2M100's linear layers always have biases. Those that we lack are zero.
                tensors.setdefault(f"{their_name.rpartition('.')[0]}.bias", torch.zeros(len(rows)))
    return tensors


def _subword_model(vocabulary: Subwords) -> models.Model:
    processor = sentencepiece.SentencePieceProcessor(model_proto=vocabulary.stored)
    pieces, ids, unk = vocabulary.pieces, vocabulary.ids, vocabulary.special_ids.unk
    scores = [processor.get_score(index) for index in range(len(vocabulary))]
    is_bpe = all(score.is_integer() for score in scores)  # BPE's scores are ranks, a unigram model's log-probabilities.
    if not is_bpe:
        return models.Unigram(list(zip(pieces, scores, strict=True)), unk, True)
    return models.BPE(ids, merges_by_rank(pieces), unk_token=pieces[unk], byte_fallback=True)


def _tokenizer_to_hf(vocabulary: Subwords, prefix: tuple[int, ...]) -> transformers.PreTrainedTokenizerFast:
    """A generic tokenizer, which loads without remote code. It adds the `prefix` and EOS, as the model expects."""
    pieces, special = vocabulary.pieces, vocabulary.special_ids
    tokenizer = Tokenizer(_subword_model(vocabulary))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Strip(), normalizers.Prepend(" "), normalizers.Replace(" ", SPACE_MARK)]
    )
    eos = pieces[special.eos]
    # A template would split a token's name at a colon, so the prefix has a name of its own.
    added: list[object] = [(eos, special.eos)]
    if prefix:
        added.append({"id": "prefix", "ids": list(prefix), "tokens": [pieces[token] for token in prefix]})
    tokenizer.post_processor = processors.TemplateProcessing(
        f"{'prefix ' * bool(prefix)}$A {eos}", special_tokens=added
    )
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace(SPACE_MARK, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=None if special.bos is None else pieces[special.bos],
        pad_token=pieces[special.pad],
        eos_token=eos,
        unk_token=pieces[special.unk],
        extra_special_tokens=[pieces[token] for token in (*vocabulary.tags.values(), *vocabulary.languages.values())],
        model_input_names=["input_ids", "attention_mask"],
        clean_up_tokenization_spaces=False,
    )


def _generation_config(folder: ModelFolder) -> transformers.GenerationConfig:
    tokens, defaults, target = folder.spec.tokens, folder.defaults, folder.vocabularies.target
    return transformers.GenerationConfig(
        num_beams=defaults.beam,
        length_penalty=defaults.length_penalty if defaults.beam > 1 else None,
        max_length=longest_translation(defaults.max_length, folder.spec),
        min_new_tokens=1,
        suppress_tokens=list(dict.fromkeys([*target.suppressed_ids, *tokens.forbidden])),
        bos_token_id=target.special_ids.bos,
        pad_token_id=tokens.pad,
        eos_token_id=tokens.eos,
        decoder_start_token_id=tokens.decoder_start,
    )


def write(folder: ModelFolder, weights: dict[str, StoredTensor], out: Path) -> None:
    vocabulary = folder.vocabularies.source
    assert isinstance(vocabulary, Subwords)
    spec, generation = folder.spec, _generation_config(folder)
    if spec.positions == "rotary":
        config, tensors = own_to_t5gemma.config_to_hf(spec), own_to_t5gemma.weights_to_hf(spec, weights)
    else:
        config, tensors = config_to_hf(spec), weights_to_hf(spec, weights)
        config.max_position_embeddings = max(config.max_position_embeddings, generation.max_length)  # Of sinusoids.
    write_tensors(out / "model.safetensors", tensors, torch.float32)
    config.save_pretrained(out)
    generation.save_pretrained(out)
    _tokenizer_to_hf(vocabulary, () if folder.defaults.directions else spec.tokens.source_prefix).save_pretrained(out)
