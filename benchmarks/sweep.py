"""Every feature on a small and a large input, and then each interface.

Each figure stands beside a peer's, or beside the bare kernel products where there is no peer.
"""

import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

lazy from distributed import Client

from benchmarks import commands
from benchmarks.audit import audit
from benchmarks.fits import Row, bare_product, if_exact, race
from benchmarks.generated import VARIED, generate
from benchmarks.trial import OURS, PEERS, Contender, best_time
from kernelpipe import KernelSVC, load_model
lazy from kernelpipe.runtime.cluster import local_cluster

SMALL_ROWS = 1000
# Shorter than in the other suites, to keep the whole within ten minutes.
REPEAT_SECONDS = 0.7


def sweep(names: Iterable[str], seed: int, chosen: list[str]) -> Iterator[Row]:
    with ExitStack() as stack:
        contenders = {
            name: stack.enter_context(closing(Contender(name, REPEAT_SECONDS)))
            for name in {OURS, *PEERS, *chosen}
        }
        for name in names:
            if name in VARIED:
                rows = _beside_peers(name, seed, chosen, contenders)
            else:
                rows = _OTHERS[name](seed) if name in _OTHERS else iter([])
            for row in rows:
                ratio = {"×": row["its s"] / row["s"]}
                yield dict.fromkeys(_COLUMNS, "") | {"case": name} | ratio | row


def _beside_peers(
    name: str, seed: int, chosen: list[str], contenders: dict[str, Contender]
) -> Iterator[Row]:
    large = VARIED[name]
    small = large._replace(rows=SMALL_ROWS, test_rows=min(large.test_rows, SMALL_ROWS))
    for case in (small, large):
        workload = generate(name, case, seed)
        ours, best, quickest = race(
            workload, chosen, lambda contender, *given: contenders[contender].run(*given)
        )
        _, gap = audit(workload, ours.support, ours.dual_coef)
        yield {
            "work": f"fit {case.rows:,}, predict {case.test_rows:,}",
            "s": ours.fit,
            "beside": best.contender,
            "its s": best.fit,
            "×": if_exact(best.fit / ours.fit, gap),
            "predict s": ours.predict,
            "peer's s": quickest,
            "predict ×": quickest / ours.predict,
            "gap": gap,
        }


def _saving(seed: int) -> Iterator[Row]:
    """Beside pickle, which writes no checksums, and is made to reach the disk as ours does."""
    for name in ("defaults", "100-classes", "2000-columns"):
        workload = generate(name, VARIED[name], seed)
        model = KernelSVC(**workload.settings).fit(workload.X, workload.y)
        with tempfile.TemporaryDirectory() as folder:
            path, pickled = Path(folder, "model"), Path(folder, "pickled")
            steps: dict[str, tuple[Callable, Callable]] = {
                "save": (partial(model.save, path), partial(_dump, model, pickled)),
                "load": (partial(load_model, path), partial(_load, pickled)),
            }
            for step, both in steps.items():
                ours, theirs = (best_time(work)[0] for work in both)
                work = f"{step} {name}, {pickled.stat().st_size / 1e6:.2g} MB"
                yield {"work": work, "s": ours, "beside": "pickle", "its s": theirs}


def _dump(model: KernelSVC, path: Path) -> None:
    with path.open("wb") as file:
        pickle.dump(model, file, pickle.HIGHEST_PROTOCOL)
        file.flush()
        os.fsync(file.fileno())


def _load(path: Path) -> KernelSVC:
    return pickle.loads(path.read_bytes())


def _cluster(seed: int) -> Iterator[Row]:
    """On two warm workers of one thread each."""
    with local_cluster(2, 1) as cluster, Client(cluster, set_as_default=False) as client:
        for name in ("defaults", "10-classes"):
            workload = generate(name, VARIED[name]._replace(test_rows=200_000), seed)
            model = KernelSVC(**workload.settings, scheduler=client)
            for step, X, y in (("fit", workload.X, [workload.y]), ("predict", workload.X_test, [])):
                seconds, _ = best_time(partial(getattr(model, step), X, *y))
                yield {"work": f"{step} {name}, {len(X):,}", "s": seconds} | bare_product(model, X)


_OTHERS: dict[str, Callable[[int], Iterator[Row]]] = {
    "saving": _saving,
    "cluster": _cluster,
    "start-up": commands.start_up,
    "commands": partial(commands.commands, ("train", "predict")),
    "flow": partial(commands.commands, ("run",)),
}
CASES = (*VARIED, *_OTHERS)
_COLUMNS = "case", "work", "s", "beside", "its s", "×", "predict s", "peer's s", "predict ×", "gap"
