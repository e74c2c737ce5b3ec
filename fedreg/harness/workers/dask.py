"""Workers on a Dask cluster. All passes through Dask's scheduler, so no file system is shared."""

import contextlib
import functools
import threading
import typing
import uuid
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

from fedreg.errors import InputError
from fedreg.harness.workers import dask_lease
from fedreg.harness.workers.process import POLL_S, WorkerLost, WorkerProcess
from fedreg.harness.workers.scheduler import Scheduler

CONNECT_S = 15
RENEW_S = 3
REMOTE_POLL_S = 2
PATIENCE_S = 5


@contextlib.contextmanager
def connected(address: str) -> Iterator[Any]:
    """Yield a client of the scheduler at an address."""
    try:
        import distributed
    except ImportError:
        raise InputError("--cluster needs Dask. Install fedreg with its extra 'dask'.") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Can't reach a Dask scheduler at {address}: {error}") from error
    with client:
        yield client


class Pool:
    """Gives a scheduler the processes of every Dask worker that the cluster has or gains."""

    def __init__(
        self, client: Any, scheduler: Scheduler, device: str, say: Callable[[str], None]
    ) -> None:
        self.client, self.scheduler, self.device, self._say = client, scheduler, device, say
        self.over = threading.Event()
        self.gpus: dict[str, _LeaseHolder] = {}
        """Several workers of a host may see one GPU. The first to claim it gets it."""
        self._holders: dict[str, _LeaseHolder] = {}
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> None:
        self._watcher.start()

    def __exit__(self, *_: object) -> None:
        self.over.set()
        self._watcher.join(PATIENCE_S)
        for holder in list(self._holders.values()):
            holder.join(PATIENCE_S)

    def _watch(self) -> None:
        idle_s = 0.0
        try:
            while not self.over.is_set():
                workers = self.client.nthreads()
                for address, holder in list(self._holders.items()):
                    if address not in workers or not holder.is_alive():
                        self._holders.pop(address).lost.set()
                for address in workers.keys() - self._holders.keys():
                    self._holders[address] = _LeaseHolder(self, address)
                    self._holders[address].start()
                idle_s = (
                    0 if any(each.slots for each in self._holders.values()) else idle_s + 2 * POLL_S
                )
                if idle_s == PATIENCE_S:
                    self.scheduler.post(
                        lambda: self._say("Waiting for a free worker of the cluster.")
                    )
                self.over.wait(2 * POLL_S)
        except Exception as error:
            message = f"The Dask scheduler is gone ({error}). The same command goes on from here."
            self.scheduler.fail(InputError(message))


class _LeaseHolder(threading.Thread):
    """Takes out a lease on one worker, and renews it."""

    def __init__(self, pool: Pool, address: str) -> None:
        super().__init__(daemon=True)
        self._pool, self._address, self.token = pool, address, uuid.uuid4().hex
        self.lost = threading.Event()
        self.slots: set[str] = set()

    def run(self) -> None:
        pool, is_held = self._pool, False
        try:
            task = pool.client.submit(
                dask_lease.hold,
                self.token,
                pool.device,
                key=f"fedreg-{self.token}",
                workers=[self._address],
            )
            while not pool.over.wait(RENEW_S if is_held else POLL_S) and not self.lost.is_set():
                if task.status == "error":
                    cause = f"{task.exception()!r}. It needs this version of fedreg"
                    pool.scheduler.fail(
                        InputError(f"The Dask worker {self._address} can't be used: {cause}.")
                    )
                    pool.over.wait()
                with contextlib.suppress(*([] if is_held else [WorkerLost])):
                    slots = self.ask(dask_lease.renew, self.token, True)
                    if is_held and not slots:
                        break
                    is_held = bool(slots)
                    self._offer(slots)
            self.ask(dask_lease.renew, self.token, False)
        except WorkerLost:
            pass
        except Exception as error:
            pool.scheduler.fail(InputError(f"The Dask cluster can't be used: {error!r}."))
        finally:
            self.lost.set()
            for gpu in self.slots:
                pool.gpus.pop(gpu, None)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function on the worker. Dask would try a dead one for a long time."""
        answer: futures.Future[Any] = futures.Future()

        def run() -> None:
            try:
                found = self._pool.client.run(function, *arguments, workers=[self._address])
                answer.set_result(found[self._address])
            except BaseException as error:
                answer.set_exception(error)

        if not self.lost.is_set():
            threading.Thread(target=run, daemon=True).start()
        while not self.lost.is_set():
            if futures.wait([answer], POLL_S).done:
                if (error := answer.exception()) is None:
                    return answer.result()
                raise WorkerLost(f"The Dask worker {self._address} was lost ({error!r}).")
        raise WorkerLost(f"The Dask worker {self._address} was lost.")

    def _offer(self, slots: list[str]) -> None:
        for gpu in (each for each in slots if each not in self.slots):
            if not gpu or self._pool.gpus.setdefault(gpu, self) is self:
                self.slots.add(gpu)
                self._pool.scheduler.add(typing.cast(WorkerProcess, _RemoteWorker(self, gpu)))


class _RemoteWorker:
    """Stands for a `WorkerProcess` on the cluster, and passes each call on to it."""

    def __init__(self, holder: _LeaseHolder, gpu: str) -> None:
        self._holder, self._gpu = holder, gpu

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, method)

    def poll(self) -> Any:
        return self._call("poll", REMOTE_POLL_S)

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            answer = self._holder.ask(
                dask_lease.call, self._holder.token, self._gpu, method, arguments
            )
        except WorkerLost:
            self._holder.lost.set()
            raise
        if isinstance(answer, InputError):
            raise answer
        return answer
