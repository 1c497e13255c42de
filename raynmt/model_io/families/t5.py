"""T5, Flan-T5 and MADLAD-400. The source starts with a task prompt, or in MADLAD with a code such as `<2fr>`."""

import logging
import re
from dataclasses import dataclass

from raynmt.errors import InputError
from raynmt.model_io.families import hf_tokenizers
from raynmt.model_io.families.encoder_decoder import EmbeddingNames, EncoderDecoderFamily
from raynmt.model_io.families.family import activation_from_hf, published_vocabularies
from raynmt.model_io.families.hf_tokenizers import Files, TokenizerBuilder
from raynmt.model_io.repository import Repository
from raynmt.models.spec import ModelSpec, SpecialTokens
from raynmt.storage.records import JsonObject
from raynmt.vocab.language_codes import LanguagePair, english_name, find_code, matching_codes
from raynmt.vocab.segmenters import parse_sentencepiece
from raynmt.vocab.tokenizer_record import SPACE_MARK
from raynmt.vocab.vocabulary import Vocabularies

log = logging.getLogger(__name__)
_SENTENCEPIECE_FILE = "spiece.model"
_SPECIAL_TOKENS = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
_TASK = re.compile(r"translation_(.+)_to_(.+)")

# Each of our modules in a layer, and those of transformers that it concatenates. `{last}` is the feed-forward block.
_LAYER_MODULES = {
    "attention.query_key_value": ["0.SelfAttention.q", "0.SelfAttention.k", "0.SelfAttention.v"],
    "attention.out": ["0.SelfAttention.o"],
    "around_attention.norm": ["0.layer_norm"],
    "source_attention.query": ["1.EncDecAttention.q"],
    "source_attention.key_value": ["1.EncDecAttention.k", "1.EncDecAttention.v"],
    "source_attention.out": ["1.EncDecAttention.o"],
    "around_source.norm": ["1.layer_norm"],
    "gate": ["{last}.DenseReluDense.wi_0"],
    "up": ["{last}.DenseReluDense.{up}"],
    "down": ["{last}.DenseReluDense.wo"],
    "around_feed_forward.norm": ["{last}.layer_norm"],
}
_OTHER_PARAMETERS = {
    "encoder_norm.weight": "encoder.final_layer_norm.weight",
    "decoder_norm.weight": "decoder.final_layer_norm.weight",
    "encoder_position_bias": "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
    "decoder_position_bias": "decoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
}


@dataclass(frozen=True)
class _T5Config:
    vocab_size: int
    d_model: int
    d_kv: int
    d_ff: int
    num_layers: int
    num_heads: int
    num_decoder_layers: int | None = None
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    dropout_rate: float = 0.1
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"
    dense_act_fn: str | None = None
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool | None = None
    """transformers 5 always writes `tie_word_embeddings` as true, and keeps what it used to mean here."""


class T5(EncoderDecoderFamily):
    name = "t5"
    description = "T5, Flan-T5 and MADLAD"
    model_types = ("t5",)
    tokenizer_class = "T5Tokenizer"
    tokenizer_files = ("tokenizer.json", _SENTENCEPIECE_FILE)
    export_formats = ("transformers", "ctranslate2")
    embeddings = EmbeddingNames("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
    unused_tensors = ("EncDecAttention.relative_attention_bias.weight",)

    def spec_from_hf(self, repository: Repository) -> ModelSpec:
        config = repository.parse("config.json", self.origin.config, _T5Config)
        projection, scales = config.feed_forward_proj, config.scale_decoder_outputs
        activation = "gelu_new" if projection == "gated-gelu" else projection.removeprefix("gated-")
        return ModelSpec(
            "transformer",
            source_vocab=config.vocab_size,
            target_vocab=config.vocab_size,
            encoder_layers=config.num_layers,
            decoder_layers=config.num_decoder_layers or config.num_layers,
            width=config.d_model,
            inner=config.d_ff,
            heads=config.num_heads,
            tie="all",
            activation=activation_from_hf(config.dense_act_fn or activation, repository),
            dropout=config.dropout_rate,
            head_width=config.d_kv,
            norm_kind="rms",
            norm_epsilon=config.layer_norm_epsilon,
            gated_feed_forward=projection.startswith("gated-"),
            positions="relative",
            relative_buckets=config.relative_attention_num_buckets,
            relative_max_distance=config.relative_attention_max_distance,
            scale_embedding=False,
            scale_attention=False,
            scale_output=config.tie_word_embeddings if scales is None else scales,
        )

    def config_to_hf(self, spec: ModelSpec, pairs: list[LanguagePair]) -> JsonObject:
        # transformers 4 scales the decoder's output exactly when this says that the embeddings are tied.
        config: JsonObject = {"vocab_size": spec.source_vocab, "tie_word_embeddings": spec.scale_output}
        has_prompt = len(spec.tokens.source_prefix) > 2  # A code has two tokens at most.
        if has_prompt and (new := [each for each in pairs if self._task_prompt(each) is None]):
            tasks = {f"translation_{each.source}_to_{each.target}": {"prefix": self._prompt(each)} for each in new}
            config["task_specific_params"] = self._task_settings() | tasks
        return config

    def tokenizer_from_hf(self, repository: Repository, spec: ModelSpec) -> Vocabularies:
        if repository.has("tokenizer.json"):
            builder = hf_tokenizers.read_tokenizer_json(repository, "unigram", _SENTENCEPIECE_FILE)
        else:
            stored = hf_tokenizers.read_sentencepiece(repository, _SENTENCEPIECE_FILE)
            model = parse_sentencepiece(stored)
            ids = {each.piece: index for index, each in enumerate(model.pieces)}
            builder = TokenizerBuilder("unigram", ids, stored, model.normalizer_spec.precompiled_charsmap)
            builder.scores = {each.piece: each.score for each in model.pieces}
            sentinels = repository.parse(
                "tokenizer_config.json", self.origin.tokenizer_config.get("extra_ids", 100), int
            )
            builder.append_special(f"<extra_id_{number}>" for number in reversed(range(sentinels)))
        record = hf_tokenizers.build_record(repository, builder, spec.source_vocab, _SPECIAL_TOKENS)
        vocabulary = hf_tokenizers.vocabulary_of(
            repository, hf_tokenizers.with_language_codes(record, "<2{}>", r"[a-z][\w-]+")
        )
        return Vocabularies(vocabulary, vocabulary)

    def tokenizer_to_hf(self, vocabularies: Vocabularies, tokens: SpecialTokens, languages: LanguagePair) -> Files:
        record = published_vocabularies(vocabularies)[0].record
        sentinels = sum(piece.startswith("<extra_id_") for piece in record.special)
        changes: JsonObject = {"tokenizer_class": "T5Tokenizer", "extra_ids": sentinels}
        files = hf_tokenizers.write_config(record, self.origin.tokenizer_config, changes)
        files |= hf_tokenizers.write_tokenizer_json(record, ["$A", record.eos])
        return files | ({_SENTENCEPIECE_FILE: record.sentencepiece} if record.sentencepiece else {})

    def _task_settings(self) -> JsonObject:
        settings = self.origin.config.get("task_specific_params")
        return settings if isinstance(settings, dict) else {}

    def _tasks(self) -> dict[tuple[str, str], str]:
        """The prompt for each pair of languages that the config lists."""
        tasks = {}
        for name, settings in self._task_settings().items():
            if (pair := _TASK.fullmatch(name)) and isinstance(settings, dict):
                tasks[pair[1], pair[2]] = str(settings.get("prefix") or "")
        return tasks

    def _task_prompt(self, languages: LanguagePair) -> str | None:
        for (source, target), prompt in self._tasks().items():
            if matching_codes(languages.source or "", [source]) and matching_codes(languages.target or "", [target]):
                return prompt
        return None

    def _prompt(self, languages: LanguagePair) -> str:
        """The config's prompt for this pair, or one in T5's wording. Blank if there are no tasks and no target."""
        if (prompt := self._task_prompt(languages)) is not None:
            return prompt
        if languages.target is None and not self._tasks():
            return ""
        names = []
        for side, language in vars(languages).items():
            if (name := english_name(language or "")) is None:
                problem = f"there is no language {language}" if language else f"no {side} language is given"
                raise InputError(f"T5's prompt names both languages, but {problem}. Give a code such as en or fr.")
            names.append(name)
        return f"translate {names[0]} to {names[1]}: "

    def languages_from_hf(self, vocabularies: Vocabularies, asked: LanguagePair) -> LanguagePair:
        tasks, codes = self._tasks(), published_vocabularies(vocabularies)[0].record.codes
        if codes and asked.source and not matching_codes(asked.source, codes):
            find_code(asked.source, codes, "source")  # MADLAD is not told the source, but a typo should be refused.
        if codes or not tasks:
            return asked
        # Flan-T5 lists T5's three pairs, but was trained on more.
        is_flan = str(self.origin.config.get("feed_forward_proj")).startswith("gated-")
        both_named = all(english_name(language or "") for language in (asked.source, asked.target))
        if is_flan and both_named and self._task_prompt(asked) is None:
            log.warning("%s does not list this pair. It is prompted with %r.", self.origin.name, self._prompt(asked))
            return asked
        source = find_code(asked.source, dict.fromkeys(pair[0] for pair in tasks), "source")
        target = find_code(asked.target, [pair[1] for pair in tasks if pair[0] == source], "target")
        return LanguagePair(asked.source or source, asked.target or target)

    def listed_languages(self, vocabularies: Vocabularies) -> tuple[list[str], list[str]]:
        if codes := list(published_vocabularies(vocabularies)[0].record.codes):
            return codes, codes
        tasks = self._tasks()
        return list(dict.fromkeys(pair[0] for pair in tasks)), list(dict.fromkeys(pair[1] for pair in tasks))

    def special_tokens(self, vocabularies: Vocabularies, languages: LanguagePair) -> SpecialTokens:
        vocabulary = published_vocabularies(vocabularies)[0]
        record, special = vocabulary.record, vocabulary.special_ids
        if record.codes:
            code = record.codes[find_code(languages.target, record.codes, "target")]
            is_added = code in record.special or any(word.content == code for word in record.added_words)
            # MADLAD's codes are ordinary pieces, so SentencePiece's space symbol comes before them.
            prefix = [vocabulary.ids[piece] for piece in ([code] if is_added else [SPACE_MARK, code])]
        else:
            (prefix,) = vocabulary.encode([self._prompt(languages)]).tolist()
        start = (self.origin.config | self.origin.generation_config).get("decoder_start_token_id")
        return SpecialTokens(
            pad=special.pad,
            eos=special.eos,
            decoder_start=start if isinstance(start, int) else special.pad,
            source_prefix=tuple(prefix),
            source_suffix=(special.eos,),
        )

    def hf_names(self, name: str, spec: ModelSpec) -> list[str]:
        if name in _OTHER_PARAMETERS:
            return [_OTHER_PARAMETERS[name]]
        stack, index, module = name.removesuffix(".weight").split(".", 2)
        last, up = 1 if stack == "encoder" else 2, "wi_1" if spec.gated_feed_forward else "wi"
        return [
            f"{stack}.block.{index}.layer.{each.format(last=last, up=up)}.weight" for each in _LAYER_MODULES[module]
        ]

    def embeddings_to_hf(self, spec: ModelSpec) -> dict[str, str]:
        names = {self.embeddings.shared: "source_embedding"}
        if spec.target_embedding_name != "source_embedding":
            names |= {self.embeddings.encoder: "source_embedding", self.embeddings.decoder: "target_embedding"}
        if spec.tie != "all" or not spec.scale_output:
            names[self.embeddings.output] = spec.output_name
        return names
