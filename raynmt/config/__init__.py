"""The config's schema, and reading it from recipes, files and overrides."""
