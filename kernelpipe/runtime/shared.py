"""A value that many tasks use, sent to the cluster once, in a way that outlives any worker.

Data that is scattered is lost with the workers that hold it. This value travels inside a task
instead. The scheduler keeps every task, so Dask itself runs it again after a loss.
"""

import pickle
import threading
import uuid
import warnings
from collections.abc import Collection
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
lazy import cloudpickle
lazy from distributed import Client, Future

from kernelpipe.errors import InputError


class Pickled:
    """A value as bytes, which only a task that uses it unpickles. Its arrays are not copied.

    So the scheduler never imports a user's code, and a worker that cannot import it reports a
    failed task instead of dropping its connection.
    """

    def __init__(self, key: str, header: bytes, buffers: list[np.ndarray]) -> None:
        self.key, self.header, self.buffers = key, header, buffers
        self._lock, self._loaded = threading.Lock(), list[Any]()

    @classmethod
    def of(cls, value: object) -> Self:
        buffers: list[pickle.PickleBuffer] = []
        try:
            header = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                "The kernel function cannot be pickled, so workers cannot run it. "
                "Define it at the top of a module, or work without a cluster."
            ) from error
        return cls(uuid.uuid4().hex, header, [np.asarray(one.raw()) for one in buffers])

    def value(self) -> Any:
        with self._lock:
            if not self._loaded:
                # Dask packs small buffers end to end, and compiled code needs them aligned.
                buffers = (one.copy() if one.ctypes.data % 8 else one for one in self.buffers)
                try:
                    self._loaded.append(pickle.loads(self.header, buffers=buffers))
                except (ImportError, AttributeError) as error:
                    raise InputError(
                        f"A worker cannot load this job's code: {error}. Install the kernel "
                        "function's module on every worker, or work without a cluster."
                    ) from None
        return self._loaded[0]

    def __sizeof__(self) -> int:
        """Dask considers this size before it moves a task to another worker."""
        return len(self.header) + sum(one.nbytes for one in self.buffers)

    def __reduce__(self) -> tuple:
        return _received, (self.key, self.header, self.buffers)


_in_this_process: WeakValueDictionary[str, Pickled] = WeakValueDictionary()


def _received(key: str, header: bytes, buffers: list[np.ndarray]) -> Pickled:
    """A worker that already has the value keeps its own, with whatever it has built on it."""
    return _in_this_process.setdefault(key, Pickled(key, header, buffers))


class Shared:
    """The driver's handle on such a value. The dashboard shows its tasks under `name`."""

    def __init__(self, client: Client, name: str, value: object) -> None:
        self.client, self.name, self.value = client, name, value
        self._original: Future | None = None
        # Each worker's copy is a task of its own, since Dask drops spare copies of one result.
        self._copies: dict[str, Future] = {}

    def on(self, worker: str, present: Collection[str]) -> Future:
        """The future of that worker's copy. Copies on workers that have left are released."""
        if worker not in self._copies:
            self._copies = {at: one for at, one in self._copies.items() if at in present}
            source = self._original or Pickled.of(self.value)
            key = f"{self.name}-{uuid.uuid4().hex}", 0
            self._copies[worker] = submit_to(worker, self.client, key, _itself, source)
            self._original = self._original or self._copies[worker]
        return self._copies[worker]

    def close(self) -> None:
        self._original, self._copies = None, {}


def submit_to(worker: str, client: Client, key: tuple[str, int], *call: Any) -> Future:
    """Submit a task to that worker. Dask may move it if the worker is lost or overloaded."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # "Sending large graph"
        return client.submit(*call, key=key, workers=worker, allow_other_workers=True)


def _itself(value: Pickled) -> Pickled:
    return value
