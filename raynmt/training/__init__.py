"""The step, and the loop around it that every actor runs."""
