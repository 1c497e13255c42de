"""OPUS-MT: transformers' MarianMTModel. A model with several target languages reads a code such as `>>fra<<` first."""

import dataclasses
from dataclasses import dataclass

from raynmt.config.languages import is_language_code
from raynmt.errors import InputError
from raynmt.model_io.families import bart, hf_tokenizers
from raynmt.model_io.families.family import published_vocabularies
from raynmt.model_io.families.hf_tokenizers import Files, TokenizerBuilder, json_file
from raynmt.model_io.repository import Repository
from raynmt.model_io.weight_files import WeightFiles
from raynmt.models.spec import ModelSpec, SpecialTokens
from raynmt.models.tensor_files import StoredTensor
from raynmt.storage.records import JsonObject
from raynmt.vocab.language_codes import LanguagePair, find_code
from raynmt.vocab.segmenters import parse_sentencepiece
from raynmt.vocab.vocabulary import Vocabularies

_SPECIAL_TOKENS = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}


@dataclass(frozen=True, kw_only=True)
class _MarianConfig(bart.BartConfig):
    activation_function: str = "gelu"
    scale_embedding: bool = False
    decoder_vocab_size: int | None = None
    share_encoder_decoder_embeddings: bool = True


def _check_table(repository: Repository, builder: TokenizerBuilder, model_file: str, table_file: str) -> None:
    """Some models with a vocabulary for each side were published with only one of them (transformers, issue 26216)."""
    model = parse_sentencepiece(builder.sentencepiece)
    # Single characters are not counted, since a pruned vocabulary keeps them all in the SentencePiece model.
    pieces = [each.piece for each in model.pieces if each.type == each.NORMAL and len(each.piece) > 1]
    missing = sum(piece not in builder.ids for piece in pieces)
    if missing > len(pieces) / 2:
        raise InputError(
            f"{table_file} of {repository.name} lacks {missing:,} of the {len(pieces):,} subwords of {model_file}, "
            "so most text would become <unk>. The checkpoint was converted with the wrong vocabulary. "
            "Convert the original Marian model again, with separate vocabularies, or use another model."
        )


class Marian(bart.BartFamily):
    name = "marian"
    description = "OPUS-MT"
    model_types = ("marian",)
    tokenizer_class = "MarianTokenizer"
    tokenizer_files = ("source.spm", "target.spm", "vocab.json", "target_vocab.json")
    export_formats = ("transformers", "ctranslate2")
    may_store_stale_output = True  # Its converter saved the untrained layer, until transformers' pull request 30173.

    def spec_from_hf(self, repository: Repository) -> ModelSpec:
        config = repository.parse("config.json", self.origin.config, _MarianConfig)
        spec = dataclasses.replace(config.spec(repository), norm="post", positions="marian", output_bias=True)
        if config.share_encoder_decoder_embeddings:
            return spec
        return dataclasses.replace(spec, tie="target", target_vocab=config.decoder_vocab_size or config.vocab_size)

    def config_to_hf(self, spec: ModelSpec, pairs: list[LanguagePair]) -> JsonObject:
        return {
            "vocab_size": spec.source_vocab,
            "decoder_vocab_size": spec.target_vocab,
            "share_encoder_decoder_embeddings": spec.target_embedding_name == "source_embedding",
            "tie_word_embeddings": spec.ties_output,
        }

    def tokenizer_from_hf(self, repository: Repository, spec: ModelSpec) -> Vocabularies:
        target_table = "target_vocab.json" if self.origin.tokenizer_config.get("separate_vocabs") else "vocab.json"
        vocabularies = []
        for model, table, rows in (
            ("source.spm", "vocab.json", spec.source_vocab),
            ("target.spm", target_table, spec.target_vocab),
        ):
            ids = repository.read(table, dict[str, int])
            builder = TokenizerBuilder("sentencepiece", ids, hf_tokenizers.read_sentencepiece(repository, model))
            _check_table(repository, builder, model, table)
            record = hf_tokenizers.build_record(repository, builder, rows, _SPECIAL_TOKENS)
            record = hf_tokenizers.with_language_codes(record, ">>{}<<", r"[\w-]+")
            vocabularies.append(hf_tokenizers.vocabulary_of(repository, record))
        return Vocabularies(*vocabularies)

    def tokenizer_to_hf(self, vocabularies: Vocabularies, tokens: SpecialTokens, languages: LanguagePair) -> Files:
        source, target = published_vocabularies(vocabularies)
        files = {"source.spm": source.record.sentencepiece, "target.spm": target.record.sentencepiece}
        files["vocab.json"] = json_file(source.ids)
        is_separate = source.pieces != target.pieces
        if is_separate:
            files["target_vocab.json"] = json_file(target.ids)
        changes: JsonObject = {"tokenizer_class": "MarianTokenizer", "separate_vocabs": is_separate}
        changes |= {f"{side}_lang": language for side, language in vars(languages).items() if language}
        return files | hf_tokenizers.write_config(source.record, self.origin.tokenizer_config, changes)

    def _trained_language(self, side: str) -> str | None:
        """The language that the tokenizer names for this side. None for a group, such as `ROMANCE` or `mul`."""
        language = self.origin.tokenizer_config.get(f"{side}_lang")
        return language if isinstance(language, str) and is_language_code(language) and language != "mul" else None

    def languages_from_hf(self, vocabularies: Vocabularies, asked: LanguagePair) -> LanguagePair:
        source, target = self._trained_language("source"), self._trained_language("target")
        if source:
            find_code(asked.source, [source], "source")
        if codes := published_vocabularies(vocabularies)[0].record.codes:
            target = find_code(asked.target or (target if target in codes else None), codes, "target")
        elif target:
            find_code(asked.target, [target], "target")
        return LanguagePair(asked.source or source, asked.target or target)

    def listed_languages(self, vocabularies: Vocabularies) -> tuple[list[str], list[str]]:
        source, codes = self._trained_language("source"), published_vocabularies(vocabularies)[0].record.codes
        return [source] if source else [], list(codes)

    def special_tokens(self, vocabularies: Vocabularies, languages: LanguagePair) -> SpecialTokens:
        source, target = published_vocabularies(vocabularies)
        codes = source.record.codes
        prefix = [source.ids[codes[find_code(languages.target, codes, "target")]]] if codes else []
        start = target.special_ids.pad
        return SpecialTokens(
            pad=min(source.special_ids.pad, start),  # The id must exist in both vocabularies, which may differ in size.
            eos=target.special_ids.eos,
            decoder_start=start,
            source_prefix=tuple(prefix),
            source_suffix=(source.special_ids.eos,),
            forbidden=(start,),
        )

    def has_zero_pad_row(self, weights: WeightFiles, embeddings: list[str], vocabularies: Vocabularies) -> bool:
        """Marian's decoder starts from a zero vector. Fine-tuning in transformers may have changed that row since."""
        pad = vocabularies.target.special_ids.pad
        if vocabularies.source.special_ids.pad != pad:
            return False
        return not any(weights.read(name)[pad : pad + 1].any() for name in embeddings)

    def hf_names(self, name: str, spec: ModelSpec) -> list[str]:
        return ["final_logits_bias"] if name == "output_bias" else super().hf_names(name, spec)

    def embeddings_to_hf(self, spec: ModelSpec) -> dict[str, str]:
        names = super().embeddings_to_hf(spec)
        if spec.target_embedding_name != "source_embedding":
            del names[self.embeddings.shared]
        return names

    def weights_to_hf(self, spec: ModelSpec, weights: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
        one_row = dataclasses.replace(weights["output_bias"], shape=(1, spec.target_vocab))
        return super().weights_to_hf(spec, weights) | {"final_logits_bias": one_row}
