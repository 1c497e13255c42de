"""A score for every pair, and the judgement of which pairs are bad. See `docs/quality.md`."""
