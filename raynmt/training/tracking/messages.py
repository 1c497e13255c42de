"""The messages between the driver and its mirror process, each one line of JSON."""

from typing import Literal

from pydantic import BaseModel, JsonValue

NOTICE_PREFIX = "raynmt-notice: "  # Marks a `Notice` among the lines that MLflow prints.


class Start(BaseModel):
    """The driver's first line. `uri` may hold credentials, so it is never an argument of the process."""

    folder: str
    uri: str
    parent: str | None


class Status(BaseModel, ser_json_inf_nan="constants"):
    """Each later line: MLflow's name for the run's status. Any but RUNNING is the last."""

    status: str
    summary: dict[str, JsonValue] | None = None


class Notice(BaseModel):
    """From the mirror. `refused` is a permanent failure, and `unreachable` one that is worth a retry."""

    kind: Literal["refused", "unreachable", "remark"]
    text: str
