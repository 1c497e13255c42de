"""What `raynmt inspect` shows of a prepared corpus: a page, and a table of every pair. See `docs/quality.md`."""
