"""`raynmt sweep` for `ray job submit`. It takes that command's arguments; see docs/cluster.md."""

import sys

from raynmt.cli.main import main

if __name__ == "__main__":
    main(["sweep", *sys.argv[1:]])
