"""Stopping a command on Ctrl-C, on a job scheduler's SIGTERM, or when its terminal closes."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

STATUS = 130
_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def at_once() -> contextlib.AbstractContextManager[None]:
    """Have a signal end the process, for a block that leaves nothing to clean up."""

    def stop(number: int, frame: object) -> None:
        with contextlib.suppress(OSError):
            os.write(2, b"Stopped.\n")
        os._exit(STATUS)

    return _handled(_SIGNALS, stop)


@contextlib.contextmanager
def cleanly(only_ctrl_c: bool = False) -> Iterator[None]:
    """Have a signal raise `KeyboardInterrupt`, even where a library makes another error of that."""
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        _leave_closed_terminal()
        received.append(number)
        # A closing terminal and its shell both send one, and the second must not stop the clean-up.
        if len(received) == 1 or number == signal.SIGINT:
            raise KeyboardInterrupt

    with _handled([signal.SIGINT] if only_ctrl_c else _SIGNALS, stop):
        try:
            yield
        except Exception:
            if received:
                raise KeyboardInterrupt from None
            raise


@contextlib.contextmanager
def _handled(signals: list[signal.Signals], stop: Callable[[int, object], None]) -> Iterator[None]:
    """Handle some signals in the block. One that is ignored, as under nohup, stays ignored."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for each in signals:
                if signal.getsignal(each) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, each, signal.signal(each, stop))
        yield


def _leave_closed_terminal() -> None:
    """Writing to it would fail, and so cut the clean-up short."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
