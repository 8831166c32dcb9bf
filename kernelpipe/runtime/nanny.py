"""The supervisor of each worker process in a local cluster."""

from distributed import Nanny, Status

_STARTS = 4


class PersistentNanny(Nanny):
    """Dask restarts a worker that dies, but fails the whole cluster if one dies as it starts."""

    async def instantiate(self) -> Status:
        for _ in range(_STARTS):
            status = await super().instantiate()
            if status == Status.running or self.status not in (Status.init, Status.starting):
                break
        return status
