"""Using a trained model: search, scoring and export."""
