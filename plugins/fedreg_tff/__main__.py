"""`python -m fedreg_tff ARGUMENTS`: Python, in the environment that has TFF and fedreg."""

import functools
import os
import sys

from fedreg import InputError
from fedreg_tff.environment import python

if __name__ == "__main__":
    try:
        launcher = python(functools.partial(print, file=sys.stderr))
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    os.execv(launcher, [launcher, *sys.argv[1:]])
