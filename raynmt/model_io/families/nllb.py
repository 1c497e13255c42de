"""NLLB: M2M100's model with another tokenizer, whose codes also name a script, as in `fra_Latn`."""

import dataclasses

from raynmt.model_io.families import hf_tokenizers
from raynmt.model_io.families.family import published_vocabularies
from raynmt.model_io.families.hf_tokenizers import Files, TokenizerBuilder
from raynmt.model_io.families.m2m100 import M2M100, SENTENCEPIECE_FILE, SPECIAL_TOKENS
from raynmt.model_io.repository import Repository
from raynmt.models.spec import ModelSpec, SpecialTokens
from raynmt.vocab.language_codes import LanguagePair
from raynmt.vocab.segmenters import parse_sentencepiece
from raynmt.vocab.vocabulary import Vocabularies

_FAIRSEQ_PIECES = ["<s>", "<pad>", "</s>", "<unk>"]  # They take the place of SentencePiece's first three.


class Nllb(M2M100):
    name = "nllb"
    description = "NLLB"
    tokenizer_class = "NllbTokenizer"
    tokenizer_files = ("tokenizer.json", SENTENCEPIECE_FILE)

    def tokenizer_from_hf(self, repository: Repository, spec: ModelSpec) -> Vocabularies:
        if repository.has("tokenizer.json"):
            builder = hf_tokenizers.read_tokenizer_json(repository, "bpe", SENTENCEPIECE_FILE)
        else:
            stored = hf_tokenizers.read_sentencepiece(repository, SENTENCEPIECE_FILE)
            model = parse_sentencepiece(stored)
            learnt = [each.piece for each in model.pieces[3:]]
            ids = {piece: index for index, piece in enumerate(_FAIRSEQ_PIECES + learnt)}
            builder = TokenizerBuilder("bpe", ids, stored, model.normalizer_spec.precompiled_charsmap)
            builder.merges = hf_tokenizers.merges_by_rank(learnt)
        record = hf_tokenizers.build_record(repository, builder, spec.source_vocab, SPECIAL_TOKENS)
        # Any further special token may be a language, since people add their own in any spelling.
        codes = {piece.strip("_"): piece for piece in record.special if not piece.startswith("<")}
        codes |= hf_tokenizers.with_language_codes(record, "{}", "[a-z]{3}_[A-Z][a-z]{3}").codes
        if not codes:
            raise repository.damaged("the tokenizer", "it has no language codes")
        vocabulary = hf_tokenizers.vocabulary_of(repository, dataclasses.replace(record, codes=codes))
        return Vocabularies(vocabulary, vocabulary)

    def tokenizer_to_hf(self, vocabularies: Vocabularies, tokens: SpecialTokens, languages: LanguagePair) -> Files:
        record = published_vocabularies(vocabularies)[0].record
        files = self._nllb_tokenizer_to_hf(record, languages)
        return files | ({SENTENCEPIECE_FILE: record.sentencepiece} if record.sentencepiece else {})
