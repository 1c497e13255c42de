"""Published families of models, to and from the files that transformers uses. `families` has the table of them."""
