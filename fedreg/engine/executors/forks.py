"""Running a function in forked copies of this process, which share all that it has made so far."""

import contextlib
import os
import signal
import sys
import threading
import traceback
import warnings
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Pipe
from typing import Any

from fedreg.errors import InputError, PartError

_parents_ends: "weakref.WeakSet[Any]" = weakref.WeakSet()


class Died(Exception):
    """A copy has ended without an answer."""


class Fork:
    """One copy. It ends with this object, or at `close()`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._pipe, theirs = Pipe()
        _parents_ends.add(self._pipe)
        pids: list[int] = []

        def fork() -> None:
            if pid := os.fork():
                pids.append(pid)
                return
            try:
                for each in list(_parents_ends):  # Or no copy would notice its parent's end.
                    each.close()
                _serve(function, theirs)
            finally:
                os._exit(0)

        _flush()
        # OpenMP hangs in a copy if the thread that forked has used it, so that is a new one.
        # Python and JAX warn of forking beside other threads, whose locks a copy never takes.
        with warnings.catch_warnings(action="ignore"):
            thread = threading.Thread(target=fork)
            thread.start()
            thread.join()
        theirs.close()
        self.close = weakref.finalize(self, _end, os.getpid(), pids)

    def __call__(self, *arguments: Any) -> Any:
        """Return the function's result. Arguments and results are pickled."""
        try:
            self._pipe.send(arguments)
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            code = self.close() or 0
            raise Died(
                f"signal: {signal.strsignal(-code)}" if code < 0 else f"status {code}"
            ) from None
        if error:
            raise error
        return result


def _serve(function: Callable[..., Any], pipe: Any) -> None:
    while True:
        arguments, result, fault = pipe.recv(), None, None
        try:
            result = function(*arguments)
        except Exception as error:
            # What a user's code has raised may not bear pickling, and its traceback never does.
            kind = type(error) if type(error) in (InputError, PartError) else RuntimeError
            fault = kind(str(error))
            fault.add_note(traceback.format_exc())
        _flush()
        pipe.send((result, fault))


def _end(parent: int, pids: Sequence[int]) -> int | None:
    """Return a copy's exit code. A later copy has inherited this too, but must not end another."""
    for pid in pids if os.getpid() == parent else ():
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return None


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
