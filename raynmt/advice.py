"""Commands and overrides for messages, quoted so that they work when pasted into a shell."""

import json
import shlex


def override(key: str, value: object) -> str:
    """The argument that sets a config key, such as `'data.train={"file": "my pairs.csv", "columns": [1, 2]}'`."""
    return shlex.quote(f"{key}={json.dumps(value, ensure_ascii=False, default=str)}")


def command(*arguments: object) -> str:
    """A `raynmt` command line."""
    return shlex.join(["raynmt", *map(str, arguments)])
