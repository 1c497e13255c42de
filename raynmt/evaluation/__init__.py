"""Judging translations, with sacreBLEU."""
