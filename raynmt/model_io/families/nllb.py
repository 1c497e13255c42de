"""NLLB: M2M100's model with another tokenizer, whose codes also name a script, as in `fra_Latn`."""

import dataclasses

from raynmt.model_io.families import tokenizer_files
from raynmt.model_io.families.family import sides
from raynmt.model_io.families.language_codes import LanguagePair
from raynmt.model_io.families.m2m100 import M2M100, SENTENCEPIECE_FILE, SPECIAL_TOKENS
from raynmt.model_io.families.tokenizer_files import Files, TokenizerBuilder
from raynmt.model_io.repository import Repository
from raynmt.models.spec import ModelSpec, SpecialTokens
from raynmt.vocab.vocabulary import Vocabularies

_FAIRSEQ_PIECES = ["<s>", "<pad>", "</s>", "<unk>"]  # They take the place of SentencePiece's first three.


class Nllb(M2M100):
    tokenizer_class = "NllbTokenizer"

    def tokenizer_from_hf(self, repository: Repository, spec: ModelSpec) -> Vocabularies:
        if repository.has("tokenizer.json"):
            draft = tokenizer_files.read_tokenizer_json(repository, "bpe")
            if repository.has(SENTENCEPIECE_FILE):
                draft.sentencepiece = tokenizer_files.read_sentencepiece(repository, SENTENCEPIECE_FILE)
        else:
            stored = tokenizer_files.read_sentencepiece(repository, SENTENCEPIECE_FILE)
            model = tokenizer_files.parse_sentencepiece(stored)
            learnt = [each.piece for each in model.pieces[3:]]
            ids = {piece: index for index, piece in enumerate(_FAIRSEQ_PIECES + learnt)}
            draft = TokenizerBuilder("bpe", ids, stored, model.normalizer_spec.precompiled_charsmap)
            draft.merges = tokenizer_files.merges_by_rank(learnt)
        record = tokenizer_files.finish(repository, draft, spec.source_vocab, SPECIAL_TOKENS)
        # Any further special token may be a language, since people add their own in any spelling.
        codes = {piece.strip("_"): piece for piece in record.special if not piece.startswith("<")}
        codes |= tokenizer_files.with_codes(record, "{}", "[a-z]{3}_[A-Z][a-z]{3}").codes
        if not codes:
            raise repository.damaged("the tokenizer", "it has no language codes")
        vocabulary = tokenizer_files.vocabulary_of(repository, dataclasses.replace(record, codes=codes))
        return Vocabularies(vocabulary, vocabulary)

    def tokenizer_to_hf(self, vocabularies: Vocabularies, tokens: SpecialTokens, languages: LanguagePair) -> Files:
        record = sides(vocabularies)[0].record
        files = self._nllb_tokenizer_to_hf(record, languages)
        return files | ({SENTENCEPIECE_FILE: record.sentencepiece} if record.sentencepiece else {})
