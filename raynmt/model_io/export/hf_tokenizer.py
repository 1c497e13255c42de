"""raynmt's subword vocabulary as a generic tokenizer, which transformers loads without remote code."""

import sentencepiece
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, processors

from raynmt.vocab.vocabulary import SPACE_MARK, Subwords


def _subword_model(vocabulary: Subwords) -> models.Model:
    processor = sentencepiece.SentencePieceProcessor(model_proto=vocabulary.stored)
    pieces, ids, unk = vocabulary.pieces, vocabulary.ids, vocabulary.special_ids.unk
    scores = [processor.get_score(index) for index in range(len(vocabulary))]
    is_bpe = all(score.is_integer() for score in scores)  # BPE's scores are ranks, and a unigram model's logarithms.
    if not is_bpe:
        return models.Unigram(list(zip(pieces, scores, strict=True)), unk, True)
    splits = ((piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece)))
    merges = [(left, right) for left, right in splits if left in ids and right in ids]
    return models.BPE(ids, merges, unk_token=pieces[unk], byte_fallback=True)


def subwords_to_hf(vocabulary: Subwords) -> transformers.PreTrainedTokenizerFast:
    """The tokenizer ends each sentence with the end token, as raynmt's own models expect."""
    pieces, special = vocabulary.pieces, vocabulary.special_ids
    tokenizer = Tokenizer(_subword_model(vocabulary))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Strip(), normalizers.Prepend(" "), normalizers.Replace(" ", SPACE_MARK)]
    )
    eos = pieces[special.eos]
    tokenizer.post_processor = processors.TemplateProcessing(f"$A {eos}", special_tokens=[(eos, special.eos)])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace(SPACE_MARK, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=None if special.bos is None else pieces[special.bos],
        pad_token=pieces[special.pad],
        eos_token=eos,
        unk_token=pieces[special.unk],
        extra_special_tokens=[pieces[tag] for tag in vocabulary.tags.values()],
        model_input_names=["input_ids", "attention_mask"],
        clean_up_tokenization_spaces=False,
    )
