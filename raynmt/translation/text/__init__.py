"""Pre- and post-processing: the steps between a line as a person wrote it and the sentences that a model reads.

    a line           - Send <b>{name}</b> 5 µg.
    preprocessing/   sets the layout `- ` aside, splits sentences, and masks the protected spans
    `Sentence`       Send \ufffc \ufffc.          with the inline elements `<b>` and `</b>` around word 1
    placeholders     Send Tom 12.       is what the model reads
    the model        Envoyez 12 à Tom.
    postprocessing/  restores the masked spans, and projects the inline elements by word alignment
    checks/          compares source and translation. `translation.repair` retries a sentence that fails
    the result       - Envoyez 5 µg à <b>{name}</b>.

A *protected span* must reach the translation unchanged (do-not-translate text), and there are two sorts. One that is a
word of its sentence, such as a URL or a variable, is *masked*, and the model reads a *placeholder* for it: an ordinary
name or number, since no model here is trained on mask tokens. One that lies between words, such as a tag or an emoji,
is an *inline element*, which the model never sees. Words that a model cannot read, or has dropped, are masked too.

The modules here serve all three steps:

words, spans, sentence   splitting into words, finding protected spans, and the `Sentence` record
placeholders             choosing placeholders, and finding them in a model's output
format_strings           printf and brace arguments, ICU messages and keyboard accelerators
chatter                  what a language model writes besides its translation
glossary                 the user's terminology
coverage, truecasing     what a model's vocabulary can encode, and the case in which it knows a word
documents                refusing to translate a structured file line by line
"""
