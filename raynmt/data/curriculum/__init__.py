"""Difficulty, competence and the order of training. Arithmetic only: nothing here reads or writes."""
