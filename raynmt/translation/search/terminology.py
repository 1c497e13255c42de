"""Forcing glossary terms by constrained search, so that the model inflects the words around them to agree.

Under a constrained search alone, a model puts an unlikely term anywhere, which costs BLEU. So the result must score
better than the fallback: the unconstrained translation with the terms written over the model's own words.
"""

from collections.abc import Sequence

from raynmt.translation.search.alignment import align, score_tokens
from raynmt.translation.search.constrained import Constraint, constrained_search
from raynmt.translation.search.generator import Generator, Hypothesis, SearchSettings
from raynmt.translation.text.glossary import Term
from raynmt.translation.text.postprocessing.draft import Draft
from raynmt.translation.text.words import UNSPACED
from raynmt.vocab.tokenizer import Vocabulary

_SMALLEST_BEAM = 8  # The banks share the beam.
_MARGIN = 0.4  # Of log-probability per token.
_ELIDED = "l'"


def _spellings(term: Term, vocabulary: Vocabulary) -> Constraint:
    """A term's tokens after a space, at the start of a sentence, and after an elision or in a script without spaces."""
    found = []
    for target in term.targets:
        with_capital = target[0].upper() + target[1:]
        forms = [target, with_capital, _ELIDED + target, _ELIDED]
        spaced, capitalized, elided, article = vocabulary.for_words.encode(forms).tolist()
        # A language model's first word may have no space before it, and so other tokens.
        found += [spaced, capitalized, *vocabulary.encode([with_capital]).tolist()]
        # The apostrophe may join the term's first token.
        shared = max(count for count in range(len(article) + 1) if elided[:count] == article[:count])
        if shared and (UNSPACED.match(target) or target[0] in "aeiouyhéèêâîôœ"):
            found.append(elided[shared:])
    return [tuple(ids) for ids in dict.fromkeys(map(tuple, found)) if ids and vocabulary.special_ids.unk not in ids]


def _generate_with_terms(
    generator: Generator, sources: Sequence[str], terms: Sequence[Sequence[Term]], settings: SearchSettings
) -> list[list[Hypothesis]]:
    """For each source, hypotheses that hold those of its `terms` that the vocabulary can spell. There may be none."""
    constraints = [list(filter(None, (_spellings(term, generator.target) for term in listed))) for listed in terms]
    encoded, beam = generator.encode(sources, settings.tag), max(settings.beam, _SMALLEST_BEAM)
    found: list[list[Hypothesis]] = [[] for _ in sources]
    with generator.inference():
        for rows in generator.groups(encoded[0].lengths, beam):
            batch, wanted = [ids.take(rows) for ids in encoded], [constraints[row] for row in rows]
            results = constrained_search(
                generator.ensemble, batch, wanted, beam, settings.length_penalty, generator.banned(settings)
            )
            for row, finished in zip(rows, results, strict=True):
                found[row] = [generator.to_text(each, len(each.tokens) + 1, settings) for each in finished[:beam]]
    return found


def force_terms(generator: Generator, drafts: Sequence[Draft], settings: SearchSettings) -> list[list[Hypothesis]]:
    """For each unconstrained translation that lacks a term, the constrained hypotheses that improve on it, if any."""
    if not drafts:
        return []
    sources, alignments = [draft.source for draft in drafts], align(generator, drafts, settings.tag)
    overwritten = [draft.with_terms(alignment) for draft, alignment in zip(drafts, alignments, strict=True)]
    scores = score_tokens(generator, sources, generator.target.encode(overwritten), settings.tag)
    results = _generate_with_terms(generator, sources, [draft.sentence.terms for draft in drafts], settings)
    improved = []
    for draft, alignment, per_token, hypotheses in zip(drafts, alignments, scores, results, strict=True):
        lengths = generator.target.encode([each.text for each in hypotheses]).lengths + 1
        likely = (
            each
            for each, length in zip(hypotheses, lengths, strict=True)
            if each.log_probability / length > per_token.mean() + _MARGIN
        )
        competitors = draft.competitors(alignment)
        improved.append([each for each in likely if draft.is_improved_by(each.text, competitors)])
    return improved
