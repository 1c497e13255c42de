"""A *ranking*: a copy of the prepared pairs in quantile shards by one difficulty measure, each in random order."""

import logging

from raynmt.data import folder as corpus_folder
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.curriculum.direction_ranking import DirectionSort
from raynmt.data.curriculum.sample_sort import SampleSort
from raynmt.data.manifest import RankingIndex
from raynmt.data.parts import Mapper
from raynmt.errors import InputError
from raynmt.storage.locking import locked

log = logging.getLogger(__name__)


def check_measure(measure: str, has_scores: bool) -> None:
    if measure.startswith("scores") and not has_scores:
        raise InputError(
            "curriculum.difficulty=scores needs a score for every pair. Set data.scores, and no data.extra."
        )


def rank(corpus: PreparedCorpus, measure: str, mapper: Mapper) -> RankingIndex:
    """Make the ranking if the corpus lacks it. Return its index, which also has the measure's statistics."""
    check_measure(measure, corpus.manifest.has_scores)
    if not corpus.has_ranking(measure):
        corpus_folder.adopt_finished(corpus.folder, corpus.manifest)
        with locked(corpus_folder.owned(corpus.folder).reserve(corpus_folder.RANKED), wait=True):
            if not corpus.has_ranking(measure):
                log.info("Ranking %s pairs by %s", f"{corpus.manifest.train_pairs:,}", measure)
                sort = DirectionSort if corpus.manifest.directions else SampleSort
                sort(corpus, measure).build(mapper)
    return corpus.ranking_index(measure)
