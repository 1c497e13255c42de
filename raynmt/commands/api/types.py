"""What the API's functions take and return."""

from collections.abc import Mapping
from typing import Any

Overrides = Mapping[str, object] | None
Result = dict[str, Any]
"""A record as plain JSON values, with the keys that `docs/formats.md` lists."""
