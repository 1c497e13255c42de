"""The code of a run's model in MLflow. MLflow stores this file, and runs it to load the model."""

import json

from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext


def _parse_terms(text: str) -> dict[str, str]:
    """A request carries the terms themselves, so that it can never name a file on the server."""
    try:
        terms = json.loads(text)
    except (ValueError, RecursionError):
        terms = None
    if not isinstance(terms, dict):
        raise MlflowException.invalid_parameter_value('Give the glossary as a JSON object, as in {"dog": "chien"}.')
    return terms


class Translation(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self._folder, self._translator = context.artifacts["model"], None

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """Sentences, as a list or as a table's one column -> their translations.

        MLflow would read annotations here as a schema that allows only lists.
        """
        import raynmt

        self._translator = self._translator or raynmt.load(self._folder)
        sentences = model_input.iloc[:, 0] if hasattr(model_input, "iloc") else model_input
        settings = {name: value for name, value in (params or {}).items() if value != ""}
        if "glossary" in settings:
            settings["glossary"] = _parse_terms(settings["glossary"])
        return self._translator.translate(list(sentences), **settings)


set_model(Translation())
