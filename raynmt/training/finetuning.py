"""What a fine-tuning run takes from its parent, the model in `train.init_from`: vocabularies and a learning rate."""

import logging
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from raynmt.config.directions import Direction
from raynmt.config.languages import is_language
from raynmt.config.schema import Config, DataConfig
from raynmt.errors import InputError, shell_override
from raynmt.model_io.families.family import published_vocabularies
from raynmt.model_io.families.registry import family_of
from raynmt.model_io.inheritance import inherited_spec, resized_spec
from raynmt.model_io.languages import tokens_of_directions
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.spec import ModelSpec, SpecialTokens
from raynmt.storage.records import JsonObject
from raynmt.vocab import edits
from raynmt.vocab.fit import measure_fit
from raynmt.vocab.language_codes import LanguagePair, find_code
from raynmt.vocab.prompted import PromptedSource
from raynmt.vocab.published import PublishedVocabulary
from raynmt.vocab.vocabulary import Vocabularies

log = logging.getLogger(__name__)

_RELATIVE_LEARNING_RATE = 0.002  # Chosen on validation data: see docs/measurements.md.
_MAX_LEARNING_RATE = 0.00015  # T5's weights are large, and a proportional learning rate causes catastrophic forgetting.
_LORA_RATE_TIMES_WIDTH, _MAX_LORA_RATE = 1.0, 0.002  # For an alpha of 32. See docs/measurements.md.
_ANY_LANGUAGES = LanguagePair("en", "fr")
_SAMPLED_ROWS = 64
_SHOWN_CHARACTERS = 20
_PRUNING_FRACTION = 0.4  # Of the parameters. A vocabulary that holds more is worth pruning.


@dataclass(frozen=True)
class ParentVocabularies:
    """The vocabularies that a fine-tuning run's corpus inherits. It implements the protocol `InheritedVocabularies`."""

    parent: ModelFolder
    config: Config

    @property
    def vocabularies(self) -> Vocabularies:
        """The parent's, with `vocab.new_languages`. A language model's have the prompt for the run's languages.

        Under `data.directions` any pair's prompt will do, since training gives each pair its own.
        """
        vocabularies, data, defaults = self.parent.vocabularies, self.config.data, self.parent.defaults
        if self.parent.origin:
            languages = LanguagePair(data.source_lang or defaults.source_lang, data.target_lang or defaults.target_lang)
            family = family_of(self.parent.origin)
            vocabularies = family.for_languages(vocabularies, _ANY_LANGUAGES if data.directions else languages)
        for code, related in self.config.vocab.new_languages.items():
            vocabularies = edits.with_language(vocabularies, code, related)
        return vocabularies

    @property
    def settings(self) -> JsonObject:
        settings: JsonObject = {"train.init_from": self.parent.vocabularies.digest}
        if self.parent.origin:
            asked = self.config.vocab.model_dump(include={"add_characters", "new_languages", "prune"})
            settings |= {f"vocab.{key}": value for key, value in asked.items()}
        return settings

    def adapt(
        self,
        sample: tuple[list[str], list[str]],
        all_sources: Iterable[str],
        all_targets: Iterable[str],
        directions: Sequence[Direction] = (),
    ) -> tuple[Vocabularies, list[str]]:
        """The vocabularies, extended or pruned for the corpus, and a report of that for the user."""
        vocabularies, data, wanted = self.vocabularies, self.config.data, self.config.vocab
        _direction_tokens(self.parent, vocabularies, directions)  # Under `all`, only now can they be checked.
        _check_frozen_codes(self.parent, self.config, directions)
        preserved: list[str] = []
        is_editable = isinstance(vocabularies.source, PublishedVocabulary)
        if is_editable and wanted.add_characters:
            vocabularies, preserved = edits.with_spelling(vocabularies, *sample)
        source_fit, target_fit = (
            measure_fit(vocabularies.source.for_words, sample[0]),
            measure_fit(vocabularies.target, sample[1]),
        )
        report = [source_fit.describe("the source"), target_fit.describe("the target")]
        if isinstance(vocabularies.source, PromptedSource):
            prompt = vocabularies.source.record.prompt.template if directions else vocabularies.source.prompt_text
            report.append(f"The model reads each source in the prompt {prompt!r}.")
        if not is_editable:
            return vocabularies, report
        if preserved:
            report.append(f"Added a token for each character that normalization would change: {_listed(preserved)}.")
        if wanted.add_characters and (source_fit.missing or target_fit.missing):
            vocabularies = edits.with_characters(vocabularies, source_fit.missing, target_fit.missing)
            report.append(
                f"Added a token for each missing character: {len(source_fit.missing | target_fit.missing):,}."
            )
        spec = resized_spec(self.parent, vocabularies)
        if wanted.prune:
            tokens = _direction_tokens(self.parent, vocabularies, directions) or [
                inherited_spec(self.parent, vocabularies, data.source_lang, data.target_lang).tokens
            ]
            vocabularies = edits.pruned(vocabularies, all_sources, all_targets, *tokens)
            report.append(f"Pruned the vocabulary from {spec.target_vocab:,} to {len(vocabularies.target):,} entries.")
        elif (fraction := _embedding_fraction(spec)) >= _PRUNING_FRACTION:
            option = shell_override("vocab.prune", True)
            report.append(f"The vocabulary is {fraction:.0%} of this model. {option} keeps only what your text uses.")
        return vocabularies, report


def _direction_tokens(
    parent: ModelFolder, vocabularies: Vocabularies, directions: Sequence[Direction]
) -> list[SpecialTokens]:
    return tokens_of_directions(parent.spec.tokens, vocabularies, parent.origin, directions)


def _check_frozen_codes(parent: ModelFolder, config: Config, directions: Sequence[Direction]) -> None:
    """A new language's row is a copy of its related language's, and under LoRA it stays one."""
    if not (config.lora.rank and config.vocab.new_languages):
        return
    record = published_vocabularies(ParentVocabularies(parent, config).vocabularies)[0].record
    first_with: dict[tuple[str | None, str], Direction] = {}
    for direction in directions:
        piece = record.codes[find_code(direction.target_lang, record.codes, "target")]
        while piece not in parent.vocabularies.source.ids:
            piece = record.related_codes[piece]
        if (other := first_with.setdefault((direction.source_lang, piece), direction)) != direction:
            raise InputError(
                f"LoRA cannot learn both {other.name} and {direction.name}: it freezes the embeddings, in which both "
                f"targets have the row of {piece}. Set {shell_override('lora.rank', 0)}, or start the new language "
                "from one that is no other target."
            )


def _named_directions(data: DataConfig) -> list[Direction]:
    """Those of `data.directions` that are known before any corpus is read."""
    if isinstance(data.directions, tuple):
        return [Direction.parse(name) for name in data.directions]
    own = Direction(data.source_lang, data.target_lang)
    return [own, own.reversed()] if data.directions == "both" and own.source_lang and own.target_lang else []


def _listed(characters: list[str]) -> str:
    shown = " ".join(each if each.isprintable() else f"U+{ord(each):04X}" for each in characters[:_SHOWN_CHARACTERS])
    more = len(characters) - _SHOWN_CHARACTERS
    return f"{shown} and {more:,} more" if more > 0 else shown


def _embedding_fraction(spec: ModelSpec) -> float:
    matrices = len({"source_embedding", spec.target_embedding_name, spec.output_name})
    parameters = matrices * spec.target_vocab * spec.width
    return parameters / (parameters + sum(spec.layer_work))  # A layer has one weight for each multiply-add.


def check_parent(parent: ModelFolder, config: Config, prepared: Vocabularies | None) -> None:
    """Refuse, before any work, what the parent cannot be fine-tuned with. `prepared` are those of `data.prepared`."""
    parent.verify()
    if prepared and not edits.descends_from(prepared, parent.vocabularies):
        raise InputError(
            f"data.prepared has another vocabulary than {parent.folder}. Prepare it with train.init_from too."
        )
    vocabularies = prepared or ParentVocabularies(parent, config).vocabularies
    if config.data.directions:  # Either branch checks the languages.
        _direction_tokens(parent, vocabularies, _named_directions(config.data))
    else:
        inherited_spec(parent, vocabularies, config.data.source_lang, config.data.target_lang)
    if parent.origin is None and (config.vocab.prune or config.vocab.new_languages):
        raise InputError(f"vocab.prune and vocab.new_languages need an imported model, unlike {parent.folder}.")
    if isinstance(vocabularies.source, PromptedSource):
        _check_prompt(parent, config, vocabularies.source)
    if config.train.sampled_softmax and parent.spec.logit_soft_cap:
        raise InputError(f"train.sampled_softmax cannot correct the capped logits of {parent.folder}. Leave it out.")
    if config.train.subword_sampling and vocabularies.source.halves() is None:
        raise InputError(f"train.subword_sampling cannot split the tokens of {parent.folder}. Set it to 0.")


def check_lora(parent: ModelFolder, config: Config, prepared: Sequence[Direction] = ()) -> None:
    """Refuse a `lora` section that the rest of the config cannot work with. `prepared` are its corpus's directions."""
    lora, spec, all_weights = config.lora.spec(), parent.spec, shell_override("lora.rank", 0)
    if lora is None:
        return
    if spec.arch == "lstm":
        raise InputError(f"LoRA adapts Transformers, and {parent.folder} is an LSTM. Set {all_weights}.")
    if lora.rank > spec.width:
        raise InputError(f"lora.rank is {lora.rank}, which is above the model's width of {spec.width}. Lower it.")
    if lora.targets == ("gate",) and not spec.gated_feed_forward:
        raise InputError(f"lora.targets names only gate, which {parent.folder} does not have. Add up or down.")
    if parent.lora and (lora.rank < parent.lora.rank or not set(parent.lora.targets) <= set(lora.targets)):
        raise InputError(
            f"LoRA goes on from the adapter of {parent.folder}, so it needs at least its rank, {parent.lora.rank}, and "
            f"its targets: {', '.join(parent.lora.targets)}. Or set {all_weights}, to merge it and train all weights."
        )
    if config.curriculum.competence == "norm":
        raise InputError(
            "curriculum.competence=norm follows the source embedding, which LoRA freezes. "
            "Set curriculum.competence=sqrt or curriculum.competence=none."
        )
    _check_frozen_codes(parent, config, prepared or _named_directions(config.data))


def automatic_learning_rate(parent: ModelFolder, config: Config) -> float:
    """Under LoRA it falls with the width, since Adam's step moves a projection of A in proportion to its inputs."""
    if config.lora.rank:
        return min(_MAX_LORA_RATE, float(f"{_LORA_RATE_TIMES_WIDTH / parent.spec.width:.2g}"))
    return relative_learning_rate(parent)


def _check_prompt(parent: ModelFolder, config: Config, source: PromptedSource) -> None:
    if config.vocab.prune:
        raise InputError("vocab.prune cannot change a language model's tokenizer, which is used as it was published.")
    message = source.prompt.text.message  # This refuses a prompt that still lacks its languages.
    data, defaults = config.data, parent.defaults
    pairs = (data.source_lang, defaults.source_lang), (data.target_lang, defaults.target_lang)
    if not source.names_languages and any(new and old and not is_language(new, old) for new, old in pairs):
        log.warning(
            "The prompt %r was given for other languages, and stays as it is. If it names them, import the model "
            "with {source_language} and {target_language} in its --prompt.",
            message,
        )


def relative_learning_rate(parent: ModelFolder) -> float:
    """A learning rate proportional to the RMS of the hidden weights, which differs tenfold between model families.

    Adam moves each weight by about the learning rate, so this is a relative step size (Shazeer and Stern 2018, sec. 8).
    """
    sizes = []
    with parent.open_weights() as weights:
        for name, stored in weights.items():
            if "." in name and len(stored.shape) == 2:
                sizes.append(float(stored[:_SAMPLED_ROWS].read().float().square().mean().sqrt()))
    return min(_MAX_LEARNING_RATE, float(f"{_RELATIVE_LEARNING_RATE * statistics.median(sizes):.2g}"))
