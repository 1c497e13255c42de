"""M2M100: the source starts with its language code, and the target's is forced. NLLB builds on this family."""

import dataclasses
from dataclasses import dataclass

from raynmt.errors import InputError
from raynmt.model_io.families import bart, hf_tokenizers
from raynmt.model_io.families.family import published_vocabularies
from raynmt.model_io.families.hf_tokenizers import Files, TokenizerBuilder, json_file
from raynmt.model_io.repository import Repository
from raynmt.models.spec import ModelSpec, SpecialTokens
from raynmt.storage.records import JsonObject
from raynmt.vocab.language_codes import LanguagePair, find_code
from raynmt.vocab.segmenters import parse_sentencepiece
from raynmt.vocab.tokenizer_record import TokenizerRecord
from raynmt.vocab.vocabulary import Vocabularies

SENTENCEPIECE_FILE = "sentencepiece.bpe.model"
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
_CODE_FORMAT = "__{}__"
# No file of the model lists these codes. Their ids follow those of vocab.json, in this order.
_LANGUAGE_LISTS = {
    "m2m100": """af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi
        hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl
        ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu""",
    "wmt21": "en ha is ja cs ru zh de",
}


@dataclass(frozen=True, kw_only=True)
class _M2M100Config(bart.BartConfig):
    activation_function: str = "relu"
    scale_embedding: bool = True
    pad_token_id: int = 1


class M2M100(bart.BartFamily):
    name = "m2m100"
    description = "M2M100"
    model_types = ("m2m_100",)
    tokenizer_class = "M2M100Tokenizer"
    tokenizer_files = ("vocab.json", SENTENCEPIECE_FILE)
    export_formats = ("transformers", "ctranslate2")

    def spec_from_hf(self, repository: Repository) -> ModelSpec:
        config = repository.parse("config.json", self.origin.config, _M2M100Config)
        if config.pad_token_id != 1:  # fairseq numbers the positions from this id plus one.
            raise InputError(f"{repository.name} has the pad_token_id {config.pad_token_id}. raynmt needs M2M100's, 1.")
        return config.spec(repository)

    def config_to_hf(self, spec: ModelSpec, pairs: list[LanguagePair]) -> JsonObject:
        return {"vocab_size": spec.source_vocab, "tie_word_embeddings": spec.tie == "all"}

    def _fixed_codes(self) -> list[str]:
        name = str(self.origin.tokenizer_config.get("language_codes", "m2m100"))
        if name not in _LANGUAGE_LISTS:
            raise InputError(f"{self.origin.name} has the language_codes {name}, not {' or '.join(_LANGUAGE_LISTS)}.")
        return _LANGUAGE_LISTS[name].split()

    def tokenizer_from_hf(self, repository: Repository, spec: ModelSpec) -> Vocabularies:
        ids = repository.read("vocab.json", dict[str, int])
        builder = TokenizerBuilder(
            "sentencepiece", ids, hf_tokenizers.read_sentencepiece(repository, SENTENCEPIECE_FILE)
        )
        builder.append_special(_CODE_FORMAT.format(code) for code in self._fixed_codes())
        record = hf_tokenizers.build_record(repository, builder, spec.source_vocab, SPECIAL_TOKENS)
        record = dataclasses.replace(
            hf_tokenizers.with_language_codes(record, _CODE_FORMAT, r"[a-z][\w-]+"), needs_all_codes=True
        )
        vocabulary = hf_tokenizers.vocabulary_of(repository, record)
        return Vocabularies(vocabulary, vocabulary)

    def tokenizer_to_hf(self, vocabularies: Vocabularies, tokens: SpecialTokens, languages: LanguagePair) -> Files:
        vocabulary, fixed_codes = published_vocabularies(vocabularies)[0], self._fixed_codes()
        record = vocabulary.record
        source, target = self._codes(record, languages)
        if self._needs_nllb_tokenizer(record):
            return self._nllb_tokenizer_to_hf(_as_bpe(record), languages)
        table_size = vocabulary.ids[record.codes[fixed_codes[0]]]
        changes: JsonObject = {"tokenizer_class": "M2M100Tokenizer", "src_lang": source, "tgt_lang": target}
        changes["num_madeup_words"] = len(record.pieces) - len(hf_tokenizers.token_pieces(record))
        return hf_tokenizers.write_config(record, self.origin.tokenizer_config, changes) | {
            "vocab.json": json_file({piece: index for index, piece in enumerate(record.pieces[:table_size])}),
            SENTENCEPIECE_FILE: record.sentencepiece,
        }

    def _needs_nllb_tokenizer(self, record: TokenizerRecord) -> bool:
        """M2M100Tokenizer has a fixed list of languages. NllbTokenizer takes any, and is a BPE tokenizer too."""
        return self.tokenizer_class == "NllbTokenizer" or not set(record.codes) <= set(self._fixed_codes())

    def tokenizer_language(self, vocabularies: Vocabularies, languages: LanguagePair) -> str:
        record = published_vocabularies(vocabularies)[0].record
        code = find_code(languages.source, record.codes, "source")
        return record.codes[code] if self._needs_nllb_tokenizer(record) else code

    def listed_languages(self, vocabularies: Vocabularies) -> tuple[list[str], list[str]]:
        codes = list(published_vocabularies(vocabularies)[0].record.codes)
        return codes, codes

    def _nllb_tokenizer_to_hf(self, record: TokenizerRecord, languages: LanguagePair) -> Files:
        source, target = (record.codes[code] for code in self._codes(record, languages))
        template = ["$A", record.eos, source] if self._code_follows_source else [source, "$A", record.eos]
        changes: JsonObject = {"tokenizer_class": "NllbTokenizer", "src_lang": source, "tgt_lang": target}
        if "<mask>" not in record.special:
            changes["mask_token"] = None
        files = hf_tokenizers.write_config(record, self.origin.tokenizer_config, changes)
        return files | hf_tokenizers.write_tokenizer_json(record, template)

    @property
    def _code_follows_source(self) -> bool:
        """An NLLB that was fine-tuned with transformers before 4.28 reads `x </s> language`."""
        return bool(self.origin.tokenizer_config.get("legacy_behaviour"))

    def _codes(self, record: TokenizerRecord, languages: LanguagePair) -> tuple[str, str]:
        return find_code(languages.source, record.codes, "source"), find_code(languages.target, record.codes, "target")

    def languages_from_hf(self, vocabularies: Vocabularies, asked: LanguagePair) -> LanguagePair:
        vocabulary = published_vocabularies(vocabularies)[0]
        codes_by_id = {vocabulary.ids[piece]: code for code, piece in vocabulary.record.codes.items()}
        forced = (self.origin.config | self.origin.generation_config).get("forced_bos_token_id")
        source, target = (self.origin.tokenizer_config.get(key) for key in ("src_lang", "tgt_lang"))
        if isinstance(forced, int) and forced in codes_by_id:
            target = codes_by_id[forced]
        # transformers saves English as the source where none was chosen, so we trust it only if a target is saved too.
        if not isinstance(target, str):
            return asked
        return LanguagePair(
            asked.source or (source.strip("_") if isinstance(source, str) else None), asked.target or target
        )

    def special_tokens(self, vocabularies: Vocabularies, languages: LanguagePair) -> SpecialTokens:
        vocabulary = published_vocabularies(vocabularies)[0]
        record, eos = vocabulary.record, vocabulary.special_ids.eos
        source, target = (vocabulary.ids[record.codes[code]] for code in self._codes(record, languages))
        return SpecialTokens(
            pad=vocabulary.special_ids.pad,
            eos=eos,
            decoder_start=eos,
            source_prefix=() if self._code_follows_source else (source,),
            source_suffix=(eos, source) if self._code_follows_source else (eos,),
            forced_prefix=(target,),
        )


def _as_bpe(record: TokenizerRecord) -> TokenizerRecord:
    """The same SentencePiece BPE model, in the form that the tokenizers library takes."""
    model, known = parse_sentencepiece(record.sentencepiece), set(record.pieces) - record.reserved()
    merges = hf_tokenizers.merges_by_rank([each.piece for each in model.pieces if each.piece in known])
    charsmap = model.normalizer_spec.precompiled_charsmap
    return dataclasses.replace(record, algorithm="bpe", merges=merges, charsmap=charsmap)
