"""Having a random language model give set answers, so that what follows its search can be tested."""

from raynmt.translation.search.beam import FinishedHypothesis
from raynmt.translation.search.generator import Generator


def script_answers(monkeypatch, answer):
    """From now on, a search finds `answer(source)`: a text, or a beam of them. A long one is cut at the limit."""

    def decode(self, ensemble, batch, settings):
        found = []
        for ids, limit in zip(batch[0].tolist(), self.limits(batch, settings), strict=True):
            texts = answer(self.sources[0].decode(ids))
            beam = self.target.encode([texts] if isinstance(texts, str) else texts).tolist()
            found.append([FinishedHypothesis(each[:limit], -1.0 - rank, -1.0 - rank) for rank, each in enumerate(beam)])
        return found

    monkeypatch.setattr(Generator, "decode", decode)
