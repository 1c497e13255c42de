"""Adding characters and languages to a published model's vocabularies, and pruning them.

New pieces are inserted where the family's own tokenizer files can hold them, so later ids shift. An embedding row is
therefore identified by its piece, never by its id: see `model_io.inheritance`.
"""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from raynmt.errors import InputError
from raynmt.models.spec import SpecialTokens
from raynmt.vocab import normalization
from raynmt.vocab.language_codes import find_code
from raynmt.vocab.prompted import PromptedVocabulary
from raynmt.vocab.published import PublishedVocabulary
from raynmt.vocab.segmenters import parse_sentencepiece
from raynmt.vocab.tokenizer_record import TokenizerRecord, is_spare, spare_piece
from raynmt.vocab.vocabulary import BYTE_PIECES, Vocabularies

Records = tuple[TokenizerRecord, TokenizerRecord]
_NEW_CODE = re.compile(r"[a-z][A-Za-z0-9_-]{1,30}")
_BATCH_SENTENCES = 50_000


def _published(vocabularies: Vocabularies, action: str) -> tuple[PublishedVocabulary, PublishedVocabulary]:
    source, target = vocabularies.source, vocabularies.target
    if isinstance(source, PromptedVocabulary):
        raise InputError(f"A language model's vocabulary cannot {action}: its tokenizer is used as it was published.")
    if not (isinstance(source, PublishedVocabulary) and isinstance(target, PublishedVocabulary)):
        raise InputError(f"Only an imported model's vocabulary can {action}. This one was learnt by raynmt.")
    return source, target


def _vocabularies(before: Records, after: Records) -> Vocabularies:
    """OPUS-MT's separate vocabularies both end with the padding token. Spare rows keep its id the same in both."""
    source, target = after
    if all(record.pieces[-1] == record.pad for record in before) and len(before[0].pieces) == len(before[1].pieces):
        size = max(len(source.pieces), len(target.pieces))
        source, target = (_padded(record, size) for record in after)
    first = PublishedVocabulary.of(source)
    return Vocabularies(first, first if target == source else PublishedVocabulary.of(target))


def _padded(record: TokenizerRecord, size: int) -> TokenizerRecord:
    taken = set(record.pieces)
    unused_names = (name for name in map(spare_piece, itertools.count()) if name not in taken)
    spares = itertools.islice(unused_names, size - len(record.pieces))
    return dataclasses.replace(record, pieces=[*record.pieces[:-1], *spares, record.pieces[-1]])


def descends_from(vocabularies: Vocabularies, parent: Vocabularies) -> bool:
    """Whether these are the parent's vocabularies, or a result of editing them with the functions of this module."""
    for new, old in ((vocabularies.source, parent.source), (vocabularies.target, parent.target)):
        if new.stored == old.stored:
            continue
        if isinstance(new, PromptedVocabulary) and isinstance(
            old, PromptedVocabulary
        ):  # Only its languages may differ.
            return (new.record.tokenizer_json, new.record.prompt) == (old.record.tokenizer_json, old.record.prompt)
        if not (isinstance(new, PublishedVocabulary) and isinstance(old, PublishedVocabulary)):
            return False
        possible = {*old.pieces, *new.record.related_codes}
        for side in _published(parent, "change"):
            if side.record.algorithm == "sentencepiece":
                possible.update(each.piece for each in parse_sentencepiece(side.record.sentencepiece).pieces)
        foreign = [piece for piece in new.pieces if len(piece) > 1 and piece not in possible and not is_spare(piece)]
        if foreign or new.record.algorithm != old.record.algorithm:
            return False
    return True


def with_spelling(
    vocabularies: Vocabularies, sources: Iterable[str], targets: Iterable[str]
) -> tuple[Vocabularies, list[str]]:
    """Stop normalization from changing the characters of this text, and give each such character a piece.

    Returns the new vocabularies and those characters. Text without them is tokenized as before.
    """
    source, target = (side.record for side in _published(vocabularies, "change"))
    in_source = normalization.altered_characters(source, sources)
    in_target = normalization.altered_characters(target, targets)
    if not (in_source or in_target):
        return vocabularies, []
    if source == target:  # An export of one tokenizer for both sides can hold only one set of rules.
        after = (normalization.preserving(source, in_source | in_target),) * 2
    else:
        after = normalization.preserving(source, in_source), normalization.preserving(target, in_target)
    return with_characters(_vocabularies((source, target), after), in_source, in_target), sorted(in_source | in_target)


def with_characters(vocabularies: Vocabularies, source: Iterable[str], target: Iterable[str]) -> Vocabularies:
    """Give each side a piece for each of these characters, which come from `VocabularyFit.missing`.

    Text without them is tokenized as before. raynmt's own vocabularies are returned unchanged.
    """
    for_source, for_target = set(source), set(target)
    if not isinstance(vocabularies.source, PublishedVocabulary) or not (for_source or for_target):
        return vocabularies
    source_record, target_record = (side.record for side in _published(vocabularies, "grow"))
    if source_record.pieces == target_record.pieces:
        for_source = for_target = for_source | for_target
    after = _add_characters(source_record, sorted(for_source)), _add_characters(target_record, sorted(for_target))
    return _vocabularies((source_record, target_record), after)


def _add_characters(record: TokenizerRecord, characters: list[str]) -> TokenizerRecord:
    """Insert them after the last learnt piece, before the language codes, T5's sentinels and OPUS-MT's padding."""
    known = set(record.pieces)
    new = [character for character in characters if character not in known]
    not_learnt = record.reserved() | {word.content for word in record.added_words}
    place = 1 + max(index for index, piece in enumerate(record.pieces) if piece not in not_learnt)
    record = dataclasses.replace(record, pieces=[*record.pieces[:place], *new, *record.pieces[place:]])
    if record.scores:
        record = dataclasses.replace(record, scores=record.scores | dict.fromkeys(new, min(record.scores.values())))
    if record.sentencepiece:
        model = parse_sentencepiece(record.sentencepiece)
        in_model, lowest_score = {each.piece for each in model.pieces}, min(each.score for each in model.pieces)
        for character in characters:
            if character not in in_model:
                model.pieces.add(piece=character, score=lowest_score)
        record = dataclasses.replace(record, sentencepiece=model.SerializeToString(deterministic=True))
    return record


def with_language(vocabularies: Vocabularies, code: str, related: str) -> Vocabularies:
    """Add the code of a language that the model lacks. Its rows will start as those of the `related` language."""
    source, target = (side.record for side in _published(vocabularies, "gain a language"))
    if not source.codes:
        raise InputError(f"The model has no language codes, so {code} needs none. Fine-tune it on the new language.")
    if code in source.codes or source.code_format.format(code) in source.pieces:
        raise InputError(f"The model has the language {code} already. Use it as it is.")
    related_piece = source.codes[find_code(related, source.codes, "related")]
    if not _NEW_CODE.fullmatch(code):
        raise InputError(f"{code!r} cannot be a language's code. Spell it as the model spells {related_piece}.")
    new_source = _add_code(source, code, related_piece)
    new_target = _add_code(target, code, related_piece) if source.pieces == target.pieces else target
    return _vocabularies((source, target), (new_source, new_target))


def _add_code(record: TokenizerRecord, code: str, related_piece: str) -> TokenizerRecord:
    """Insert the code after the last one, as the same kind of token as the related language's code."""
    piece, code_pieces = record.code_format.format(code), set(record.codes.values())
    last = max(index for index, each in enumerate(record.pieces) if each in code_pieces)
    if record.sentencepiece and record.algorithm != "sentencepiece":
        model = parse_sentencepiece(record.sentencepiece)
        if last < len(model.pieces) and model.pieces[last].piece == record.pieces[last]:  # MADLAD's codes are pieces.
            entry = model.SentencePiece(piece=piece, score=model.pieces[last].score, type=model.pieces[last].type)
            model.pieces.insert(last + 1, entry)
            record = dataclasses.replace(record, sentencepiece=model.SerializeToString(deterministic=True))
    words = [dataclasses.replace(word, content=piece) for word in record.added_words if word.content == related_piece]
    return dataclasses.replace(
        record,
        pieces=[*record.pieces[: last + 1], piece, *record.pieces[last + 1 :]],
        codes=record.codes | {code: piece},
        related_codes=record.related_codes | {piece: related_piece},
        special=[*record.special, piece] if related_piece in record.special else record.special,
        added_words=record.added_words + words,
        scores=record.scores | ({piece: record.scores[related_piece]} if related_piece in record.scores else {}),
    )


def _used_ids(vocabulary: PublishedVocabulary, sentences: Iterable[str]) -> set[int]:
    ids: set[int] = set()
    remaining = iter(sentences)
    while batch := list(itertools.islice(remaining, _BATCH_SENTENCES)):
        ids.update(np.unique(vocabulary.encode(batch).values).tolist())
    return ids


def pruned(
    vocabularies: Vocabularies, sources: Iterable[str], targets: Iterable[str], *tokens: SpecialTokens
) -> Vocabularies:
    """Keep only the pieces that these normalized sentences need, so that they are tokenized as before.

    The language codes in each direction's `tokens`, the special tokens and every single character are kept too.
    """
    source, target = _published(vocabularies, "be pruned")
    source_ids, target_ids = _used_ids(source, sources), _used_ids(target, targets)
    around_source = [token for each in tokens for token in (*each.source_prefix, *each.source_suffix)]
    before_target = [token for each in tokens for token in each.decoder_prefix]
    in_source = {source.pieces[token] for token in (*source_ids, *around_source)}
    in_target = {target.pieces[token] for token in (*target_ids, *before_target)}
    in_source, in_target = _needed(source.record, in_source), _needed(target.record, in_target)
    if source.pieces == target.pieces:
        in_source = in_target = in_source | in_target
    after = _keep(source.record, in_source), _keep(target.record, in_target)
    return _vocabularies((source.record, target.record), after)


def _needed(record: TokenizerRecord, used: set[str]) -> set[str]:
    needed = used | {piece for piece in record.pieces if len(piece) == 1} | set(BYTE_PIECES)
    needed |= {*record.special, *(word.content for word in record.added_words)}
    if record.needs_all_codes:
        needed |= set(record.codes.values())
    else:
        needed -= set(record.codes.values()) - used
    if rank_of := _merge_ranks(record):
        for piece in used - record.reserved():
            needed.update(_merge_steps(piece, rank_of))
    return {piece for piece in needed if not is_spare(piece)}


MergeRank = Callable[[str, str], float | None]


def _merge_ranks(record: TokenizerRecord) -> MergeRank | None:
    """For BPE, a function that gives the rank of a merge, or None for no merge. For a unigram model, None."""
    if record.algorithm == "bpe":
        ranks = {merge: rank for rank, merge in enumerate(record.merges)}
        return lambda left, right: ranks.get((left, right))
    if record.algorithm == "sentencepiece":
        model = parse_sentencepiece(record.sentencepiece)
        if model.trainer_spec.model_type == model.trainer_spec.BPE:
            costs = {each.piece: -each.score for each in model.pieces}
            return lambda left, right: costs.get(left + right)
    return None


def _merge_steps(piece: str, rank_of: MergeRank) -> list[str]:
    """The intermediate pieces of the BPE merges that produce this piece. Pruning must keep them too."""
    symbols = list(piece)
    steps: list[str] = []
    while True:
        ranks = [rank_of(left, right) for left, right in itertools.pairwise(symbols)]
        possible = [(rank, place) for place, rank in enumerate(ranks) if rank is not None]
        if not possible:
            return steps
        _, place = min(possible)
        symbols[place : place + 2] = [symbols[place] + symbols[place + 1]]
        steps.append(symbols[place])


def _keep(record: TokenizerRecord, kept: set[str]) -> TokenizerRecord:
    def among_kept(pieces: Sequence[str]) -> list[str]:
        return [piece for piece in pieces if piece in kept]

    sentencepiece = record.sentencepiece
    if sentencepiece:
        model = parse_sentencepiece(sentencepiece)
        removable = (model.SentencePiece.NORMAL, model.SentencePiece.USER_DEFINED)
        entries = [
            each for each in model.pieces if each.type not in removable or len(each.piece) == 1 or each.piece in kept
        ]
        smaller = type(model)(pieces=entries, trainer_spec=model.trainer_spec, normalizer_spec=model.normalizer_spec)
        sentencepiece = smaller.SerializeToString(deterministic=True)
    pieces = among_kept(record.pieces)
    have = set(pieces)
    return dataclasses.replace(
        record,
        pieces=pieces,
        special=among_kept(record.special),
        codes={code: piece for code, piece in record.codes.items() if piece in kept},
        added_words=[word for word in record.added_words if word.content in kept],
        sentencepiece=sentencepiece,
        scores={piece: score for piece, score in record.scores.items() if piece in kept},
        merges=[(left, right) for left, right in record.merges if {left, right, left + right} <= have],
    )
