"""The layout of a run folder, and its pointer to the promoted model."""

import json
from dataclasses import dataclass
from pathlib import Path

from kernelpipe.errors import InputError
from kernelpipe.storage.files import check_writable, write_text_atomically

POINTER = "promoted.json"
DEFAULT_OUT = Path("kernelpipe-out")


@dataclass(frozen=True)
class RunFolder:
    """Where one run keeps its results. The id names the work, so the same work finds them again."""

    out: Path
    id: str

    @property
    def path(self) -> Path:
        return self.out / "runs" / self.id

    @property
    def dataset(self) -> Path:
        return self.path / "dataset.zarr"

    @property
    def held_out(self) -> Path:
        return self.path / "held-out.zarr"

    @property
    def gram(self) -> Path:
        return self.path / "gram.zarr"

    @property
    def nystrom(self) -> Path:
        return self.path / "nystrom"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def costs(self) -> Path:
        return self.path / "costs.json"

    @property
    def figures(self) -> Path:
        return self.path / "figures.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"


def check_run_folder(out: Path) -> None:
    """Refuse, before any work, a place where runs cannot be kept."""
    check_writable(out / "runs" / "<id>")
    if (out / POINTER).exists():
        _promoted_run(out)


def promote(run: RunFolder) -> None:
    """Make this run's model the folder's own, in one atomic step."""
    write_text_atomically(run.out / POINTER, json.dumps({"run": run.id}) + "\n")


def find_model(path: Path) -> Path:
    """The model that a path stands for: itself, one run's, or a run folder's promoted one."""
    if (path / POINTER).exists():
        return _promoted_run(path).model
    if (path / "runs").is_dir():
        raise InputError(
            f"No run in {path} has been promoted, since none finished converged. "
            f"Run again, or name a model: {path / 'runs' / '<id>' / 'model'}."
        )
    run = RunFolder(path.parent.parent, path.name)
    return run.model if run.path == path and run.model.exists() else path


def _promoted_run(out: Path) -> RunFolder:
    try:
        return RunFolder(out, str(json.loads((out / POINTER).read_text())["run"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{out / POINTER} does not name a run. Move it away, or use another folder."
        ) from error
