"""The `fedreg` command. This file imports next to nothing, so that an early Ctrl-C is caught."""

import atexit
import gc
import os
import sys


def main(arguments: list[str] | None = None) -> None:
    """Run the command, and exit: with 0, with 1 if a run went wrong, or with 2 for bad input."""
    if arguments is None:  # The process is ours. Imports and figures make many objects that stay.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        from fedreg.cli import stopping

        with stopping.at_once():
            from fedreg.cli import commands
        with stopping.cleanly(only_ctrl_c=True):
            commands.run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        os.write(2, b"Stopped.\n")
        sys.exit(130)
