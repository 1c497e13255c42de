"""`raynmt inspect`: prepare the corpus as a run would, except for its ranking, and describe it."""

import logging

from raynmt.cluster import runtime
from raynmt.cluster.paths import check_lasting
from raynmt.commands.prepare import CorpusPlan
from raynmt.config.schema import Config
from raynmt.data import folder as corpus_folder
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.inspection.folder import InspectionFolder, InspectionSummary
from raynmt.data.parts import Mapper
from raynmt.storage.location import Location
from raynmt.storage.ownership import LOG_FILE

log = logging.getLogger(__name__)


def _finish_on_ray(plan: CorpusPlan) -> PreparedCorpus:
    log_file = corpus_folder.owned(plan.corpus.folder).reserve(LOG_FILE)
    with runtime.redirect_library_output(log_file) as output, runtime.connected(output):
        return plan.finish_on_ray()


def inspect(
    config: Config, folder: Location, train_command: str | None = None, mapper: Mapper | None = None
) -> InspectionSummary:
    """`config` is resolved. The corpus's tasks run on Ray Data, unless there is another `mapper`."""
    check_lasting(folder)
    out = InspectionFolder(folder)
    with out.claimed(config):
        plan = CorpusPlan.make(config, out.corpus, out.may_replace_corpus)
        if isinstance(plan.corpus, PreparedCorpus):
            corpus = plan.corpus
        else:
            corpus = plan.finish(mapper) if mapper else _finish_on_ray(plan)
        log.info("Listing and describing %s pairs", f"{corpus.manifest.pairs_read:,}")
        return out.write(corpus, config, train_command)
