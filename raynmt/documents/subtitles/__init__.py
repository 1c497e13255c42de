"""SRT and WebVTT. `cues` finds the cues, and `sentences` is the document."""
