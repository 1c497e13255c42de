"""Each command from start to end, above the packages that do its work.

- `api` has the public function of every command. `cli` calls these.
- `config` builds a command's config from the recipe, the stored run and the user's keys. `auto_config` completes it.
- `prepare`, `inspect`, `train` and `sweep` are the commands that run on Ray.
- `translate_file` takes a document through the translator.
- `serve` starts the HTTP server and its back end, and closes them.
- `backend` is all that `train` needs from Ray and MLflow. `background_preparation` prepares a corpus while Ray starts.
"""
