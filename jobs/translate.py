"""`raynmt translate` on all of the cluster, for `ray job submit`. It takes that command's arguments."""

import sys

from raynmt.cli.main import main

if __name__ == "__main__":
    main(["translate", "--actors", "0", *sys.argv[1:]])
