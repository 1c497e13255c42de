"""What a command and its mirror process tell each other, as one line of JSON each."""

from typing import Literal

from pydantic import BaseModel, JsonValue

NOTICE_PREFIX = "raynmt-notice: "  # Marks a `Notice` among the lines that MLflow prints.


class Start(BaseModel):
    """The command's first line. `uri` may hold credentials, so it is never an argument of the process."""

    folder: str
    uri: str
    parent: str | None


class Status(BaseModel, ser_json_inf_nan="constants"):
    """Each later line: MLflow's name for the run's status. Any but RUNNING is the last."""

    status: str
    summary: dict[str, JsonValue] | None = None


class Notice(BaseModel):
    """From the mirror. `refused` is a failure that waiting cannot cure, and `unreachable` one that it may."""

    kind: Literal["refused", "unreachable", "remark"]
    text: str
