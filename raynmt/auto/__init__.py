"""The recipe `auto`: settings that choose themselves."""
