"""`raynmt serve`: an HTTP server for translators' tools. `docs/serving.md` is its manual.

The front end always runs in the command's own process:

server                     the socket, and uvicorn on a thread
app                        the Starlette application, with `page.html` at its root
libretranslate, deepl      the two protocols. `deepl_glossaries` has the calls that manage glossaries
endpoints                  what every call shares: parsing, limits and errors. `access` decides who may call
glossaries                 the glossaries that clients have uploaded, and their files
service                    turns a request into `jobs`, for the model that `routing` and `detection` choose
segments                   takes HTML, XML and long texts apart, and puts their translations together
weblate                    the request with which Weblate checks its settings

The back end runs there too, or in each Ray Serve replica of `cluster/serving.py`:

batching                   gathers the jobs of many clients into batches
worker                     translates a batch. `resources` gives each language pair its part of the memory and glossary

`privacy` keeps users' text out of the logs on both sides.
"""
