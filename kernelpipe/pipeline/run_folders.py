"""The layout of a run folder, and its pointer to the promoted model."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, cast

from kernelpipe.errors import InputError
from kernelpipe.storage.files import check_writable, write_text_atomically
from kernelpipe.storage.locking import writing

POINTER = "promoted.json"
DEFAULT_OUT = Path("kernelpipe-out")
ID_LENGTH = 12
_ID = re.compile(f"[0-9a-f]{{{ID_LENGTH}}}")
# The pointer is locked only briefly, or while one run is pruned, so a second writer retries.
_TRIES, _PAUSE = 6000, 0.05


def _entry(name: str) -> Path:
    return cast(Path, property(lambda run: run.path / name))


@dataclass(frozen=True)
class RunFolder:
    """One run's files. The id is a hash of its data and settings, so a rerun finds them again."""

    out: Path
    id: str

    @property
    def path(self) -> Path:
        return self.out / "runs" / self.id

    started = _entry("started.txt")
    dataset = _entry("dataset.zarr")
    held_out = _entry("held-out.zarr")
    gram = _entry("gram.zarr")
    nystrom = _entry("nystrom")
    model = _entry("model")
    metrics = _entry("metrics.json")
    costs = _entry("costs.json")
    figures = _entry("figures.json")
    report = _entry("report.html")


def check_run_folder(out: Path) -> None:
    """Refuse, before any work, a place where runs cannot be kept."""
    check_writable(out / "runs" / "<id>")
    read_pointer(out)


def runs_in(out: Path) -> list[RunFolder]:
    """Every run's folder, finished or not."""
    names = (entry.name for entry in entries(out / "runs"))
    return [RunFolder(out, name) for name in sorted(names) if _ID.fullmatch(name)]


def entries(folder: Path) -> list[Path]:
    return [entry for entry in folder.iterdir() if entry != folder] if folder.is_dir() else []


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


class Switch(NamedTuple):
    """A promotion, with the name of the held-out rows that later models must do as well on."""

    run: str
    at: str
    by_hand: bool
    rows: str | None
    # An earlier run that scored better, within the margin. Later runs are compared with it too.
    best: str | None = None


class Pointer(NamedTuple):
    """The promoted run, and every promotion so far, oldest first."""

    run: str | None
    switches: tuple[Switch, ...] = ()

    @property
    def best(self) -> str | None:
        return self.switches[-1].best if self.switches else None

    def rows_of(self, run: str) -> str | None:
        return next((s.rows for s in reversed(self.switches) if s.run == run and s.rows), None)

    def replaced_by_hand(self, run: str) -> bool:
        """Whether this run was last replaced by the `promote` command."""
        later = [after for before, after in pairwise(self.switches) if before.run == run]
        return run != self.run and bool(later) and later[-1].by_hand


def read_pointer(out: Path) -> Pointer:
    try:
        stored = json.loads((out / POINTER).read_bytes())
        return Pointer(str(stored["run"]), tuple(Switch(**s) for s in stored.get("switches", [])))
    except FileNotFoundError, NotADirectoryError:
        return Pointer(None)
    except (ValueError, KeyError, TypeError, IsADirectoryError) as error:
        raise InputError(
            f"{out / POINTER} does not name a run. Move it away, or use another folder."
        ) from error


@contextmanager
def pointer_held(out: Path) -> Iterator[Pointer]:
    """Lock the pointer and yield it. On an object store there is no lock."""
    check_writable(out / POINTER)
    with ExitStack() as held:
        for left in reversed(range(_TRIES)):
            try:
                held.enter_context(writing(out / POINTER))
                break
            except InputError:
                if not left:
                    raise
                time.sleep(_PAUSE)
        yield read_pointer(out)


def promote(
    run: RunFolder, rows: str | None = None, best: str | None = None, *, by_hand: bool = False
) -> None:
    """Make this run the promoted one, atomically."""
    with pointer_held(run.out) as pointer:
        switches = [*pointer.switches, Switch(run.id, now(), by_hand, rows, best)]
        stored = {"run": run.id, "switches": [switch._asdict() for switch in switches]}
        write_text_atomically(run.out / POINTER, json.dumps(stored, indent=1) + "\n")


def find_model(path: Path) -> Path:
    """Resolve the path of a model, of one run, or of a folder of runs (its promoted model)."""
    if promoted := read_pointer(path).run:
        return RunFolder(path, promoted).model
    if (path / "runs").is_dir():
        raise InputError(
            f"No run in {path} has been promoted, since none both finished and did better than "
            f"guessing. Run again, choose one with `kernelpipe promote`, or name a model: "
            f"{path / 'runs' / '<id>' / 'model'}."
        )
    run = RunFolder(path.parent.parent, path.name)
    return run.model if run.path == path and run.model.exists() else path
