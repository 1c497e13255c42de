"""Initializing a model from a parent's weights, when its vocabularies or its languages may differ from the parent's."""

import bisect
import dataclasses
import unicodedata

import numpy as np
import torch
from torch import Tensor

from raynmt.errors import InputError
from raynmt.model_io.families.registry import family_of
from raynmt.model_io.languages import language_tokens
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.base import OUTPUT_PARAMETERS, Model
from raynmt.models.initialization import derive_seed
from raynmt.models.layers import Linear
from raynmt.models.lora_spec import is_factor
from raynmt.models.spec import ModelSpec
from raynmt.models.tensor_files import StoredTensor
from raynmt.vocab.language_codes import LanguagePair, MissingLanguage
from raynmt.vocab.published import PublishedVocabulary
from raynmt.vocab.tokenizer import Vocabulary
from raynmt.vocab.tokenizer_record import SPACE_MARK, is_spare
from raynmt.vocab.vocabulary import Vocabularies

_BLOCK_ROWS = 4096
_NEIGHBOURS = 8
_NOISE = 0.05  # Relative to a new row's root mean square. It separates characters that start from the same rows.


def resized_spec(parent: ModelFolder, vocabularies: Vocabularies) -> ModelSpec:
    """The parent's spec with the sizes of these vocabularies. Its tokens are still to be replaced."""
    if parent.origin is None and vocabularies.digest != parent.vocabularies.digest:
        raise InputError(f"The corpus has another vocabulary than {parent.folder}. Prepare it with that model.")
    return dataclasses.replace(
        parent.spec, source_vocab=len(vocabularies.source), target_vocab=len(vocabularies.target)
    )


def inherited_spec(
    parent: ModelFolder, vocabularies: Vocabularies, source_lang: str | None, target_lang: str | None
) -> ModelSpec:
    """The parent's spec for these vocabularies and languages. A language that is None is the parent's."""
    spec = resized_spec(parent, vocabularies)
    languages = LanguagePair(source_lang or parent.defaults.source_lang, target_lang or parent.defaults.target_lang)
    try:
        if parent.origin is None:
            return dataclasses.replace(spec, tokens=language_tokens(spec.tokens, vocabularies, None, languages))
        return dataclasses.replace(spec, tokens=family_of(parent.origin).special_tokens(vocabularies, languages))
    except MissingLanguage as error:
        raise InputError(
            f"{parent.folder} has several languages. Set data.source_lang and data.target_lang, or data.directions."
        ) from error


@torch.no_grad()
def inherit_weights(parent: ModelFolder, vocabularies: Vocabularies, model: Model) -> None:
    """Initialize a model built from `inherited_spec`, or any shard of one. The result does not depend on the layout.

    A piece that the parent has keeps its embedding row. A new language code copies the row of its related language.
    A new character starts halfway between the unknown token, which encoded it so far, and the most similar characters.
    A parent's adapter is merged, unless the model has LoRA itself, which then goes on from the parent's factors.
    """
    by_name: dict[str, _RowSources] = {}
    if vocabularies.digest != parent.vocabularies.digest:
        source = _RowSources(parent.vocabularies.source, vocabularies.source)
        target = _RowSources(parent.vocabularies.target, vocabularies.target)
        by_name = {"source_embedding": source, "target_embedding": target} | dict.fromkeys(OUTPUT_PARAMETERS, target)
    with parent.open_base() if model.spec.lora else parent.open_weights() as weights:
        for name, parameter in model.owned_parameters().items():
            first = model.row_offset(name)
            if name in by_name:
                by_name[name].fill(parameter, first, _Rows(weights[name], name))
            elif not is_factor(name):
                weights[name][first : first + len(parameter)].copy_to(parameter)
    if model.spec.lora and parent.lora:
        _inherit_factors(parent, parent.lora.scale, model)


def _inherit_factors(parent: ModelFolder, parent_scale: float, model: Model) -> None:
    """The model has at least the parent's rank and targets. Its other factors have a B of zero, so they add nothing."""
    factors = parent.read_factors()
    for name, layer in model.named_modules():
        if isinstance(layer, Linear) and layer.lora is not None:
            parts = {part.target: part for part in layer.lora.parts}
            for each in factors.get(f"{name}.weight", []):
                part, rank = parts[each.target], len(each.a)
                layer.lora.a[part.rows_of_a][:rank].copy_(each.a)
                layer.lora.b[part.rows_of_b, :rank].copy_(each.b * (parent_scale / layer.lora.scale))


@dataclasses.dataclass(frozen=True)
class _Rows:
    """One of the parent's tensors, which is read from its file a few rows at a time."""

    tensor: StoredTensor
    name: str

    def span(self, start: int, stop: int) -> Tensor:
        return self.tensor[start:stop].read()

    def mean(self, rows: list[int]) -> Tensor:
        return torch.cat([self.span(row, row + 1) for row in rows]).double().mean(0)


class _RowSources:
    """Where each row of one side's vocabulary comes from."""

    def __init__(self, old: Vocabulary, new: Vocabulary) -> None:
        self._old, self._pieces = old, new.pieces
        related = new.record.related_codes if isinstance(new, PublishedVocabulary) else {}
        self._old_rows = np.array([self._old_row(piece, related) for piece in new.pieces])
        self._characters = sorted(piece for piece in old.pieces if len(piece) == 1)

    def _old_row(self, piece: str, related: dict[str, str]) -> int:
        """The parent's row that this piece copies, or -1 if it has none."""
        for _ in range(len(related)):  # A related language may itself be new.
            if piece not in self._old.ids:
                piece = related.get(piece, piece)
        return self._old.ids.get(piece, -1)

    def fill(self, parameter: Tensor, first_row: int, stored: _Rows) -> None:
        """`parameter` holds the rows of the whole tensor from `first_row` on."""
        old_rows = self._old_rows[first_row : first_row + len(parameter)]
        for start in range(0, len(self._old), _BLOCK_ROWS):
            stop = min(start + _BLOCK_ROWS, len(self._old))
            (places,) = np.nonzero((old_rows >= start) & (old_rows < stop))
            if len(places):
                parameter[places] = stored.span(start, stop)[old_rows[places] - start].to(parameter)
        for place in np.flatnonzero(old_rows < 0).tolist():
            parameter[place] = self._new_row(self._pieces[first_row + place], stored).to(parameter)

    def _new_row(self, piece: str, stored: _Rows) -> Tensor:
        unknown = stored.mean([self._old.special_ids.unk])
        if is_spare(piece):
            return torch.zeros_like(unknown) if unknown.dim() else unknown
        row = (unknown + stored.mean([self._old.ids[each] for each in self._similar_characters(piece[-1])])) / 2
        generator = torch.Generator().manual_seed(derive_seed(stored.name, piece))
        noise = torch.randn(row.shape, generator=generator, dtype=torch.float64)
        return row + _NOISE * row.square().mean().sqrt() * noise

    def _similar_characters(self, character: str) -> list[str]:
        """The character's other case and compatibility form (`2` for `²`), or else its neighbours in Unicode."""
        plain = unicodedata.normalize("NFKD", character)[0].replace(" ", SPACE_MARK)
        forms = dict.fromkeys([character.swapcase(), plain])
        if known := [form for form in forms if form in self._old.ids]:
            return known
        place = bisect.bisect(self._characters, character)
        around = self._characters[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]
        return sorted(around, key=lambda other: abs(ord(other) - ord(character)))[:_NEIGHBOURS]
