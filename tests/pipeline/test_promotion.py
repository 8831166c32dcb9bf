"""Promotion, history and pruning, through a run's stages."""

import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import f1_score, roc_auc_score

from kernelpipe.errors import InputError
from kernelpipe.pipeline.commands.predict import predict
from kernelpipe.pipeline.run_folders import find_model, pointer_held
from kernelpipe.pipeline.runs import held_out, results, run
from kernelpipe.pipeline.runs.promotion import promote_by_hand
from kernelpipe.settings import Settings
from stages import evaluated, run_stages


def orders(rows, *, scrambled=False):
    """The first rows of one table. As it grows, its scale and gaps change, and a region opens."""
    generator, size = np.random.default_rng(0), 1000
    late = np.arange(size) >= 400
    price, age = generator.normal(size=(2, size))
    region = np.where(late, generator.choice(["north", "east"], size), "south")
    label = np.where(price + 0.4 * generator.normal(size=size) > 0, "kept", "returned")
    age = np.where(generator.random(size) < 0.1, np.nan, age * (1 + 9 * late))
    columns = {"price": 50 + 10 * price, "age": age, "region": region, "label": label}
    table = pd.DataFrame(columns)[:rows]
    return table.assign(label=generator.permutation(label[:rows])) if scrambled else table


class Nights:
    """Runs on one file, which is replaced each time, into one folder."""

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"

    def settings(self, table, **changes):
        table.to_csv(self.folder / "orders.csv", index=False)
        given = {"data": self.folder / "orders.csv", "target": "label", "out": self.out}
        return given | {"degrees": [2], "margin": 0.05} | changes

    def __call__(self, table, **changes):
        return run_stages(**self.settings(table, **changes))

    def promote(self, name):
        return promote_by_hand(Settings(out=self.out, run=name))

    @property
    def promoted(self):
        return find_model(Settings(out=self.out).out).parent.name

    def names(self, metrics):
        return {
            path.name for path in (Settings(out=self.out).out / "runs" / metrics["run"]).iterdir()
        }


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def outcome(metrics):
    return metrics["promoted"], metrics["promotion"]["outcome"]


def copied(metrics):
    return pd.read_parquet(Path(metrics["model"]).with_name(metrics["held_out_as_read"]))


@pytest.mark.parametrize("metric", ["f1", "roc_auc"])
def test_each_model_scores_both_sets_as_predict_does_on_the_raw_rows(nights, tmp_path, metric):
    tests = [tmp_path / "early.csv", tmp_path / "late.parquet"]
    orders(1000)[800:900].to_csv(tests[0], index=False)
    orders(1000)[900:].to_parquet(tests[1])
    old = nights(orders(300), test=tests[0])
    nights.promote(old["run"])  # On the late rows it is no better than guessing.
    new = nights(orders(800), test=tests[1], metric=metric, positive="returned", scale="minmax")
    assert old["features"] < new["features"]
    for found, path, rows in zip(new["promotion"]["sets"], tests[::-1], (900, 800), strict=True):
        truth = orders(1000)["label"][rows : rows + 100] == "returned"
        for key, metrics in (("score", new), ("promoted_score", old)):
            predict(
                Settings(model=metrics["model"], data=path, out=tmp_path / "p.csv", scores=True)
            )
            answers = pd.read_csv(tmp_path / "p.csv")
            given = answers["score"] if metric == "roc_auc" else answers["prediction"] == "returned"
            by_sklearn = {"f1": f1_score, "roc_auc": roc_auc_score}
            assert found[key] == pytest.approx(by_sklearn[metric](truth, given))
            assert f"{found[key]:.4f}" in new["promotion"]["reason"]


def test_bad_labels_are_refused_every_night_and_cannot_vouch_for_themselves(nights, caplog):
    good = nights(orders(400))
    flipped = orders(500).replace({"kept": "returned", "returned": "kept"})
    for table in (orders(500, scrambled=True), flipped, flipped):
        bad = nights(table)
        assert outcome(bad) == (False, "worse") and nights.promoted == good["run"]
    own, earlier = bad["promotion"]["sets"]
    assert (own["score"], earlier["promoted_score"]) == (bad["accuracy"], good["accuracy"])
    assert own["score"] > own["promoted_score"] and earlier["score"] < 0.3
    assert bad["promotion"]["reason"] in caplog.text
    stored = json.loads(Path(bad["report"]).with_name("metrics.json").read_text())
    assert stored["promotion"] == bad["promotion"] and not stored["promoted"]
    page = Path(bad["report"]).read_text()
    assert "Not promoted: worse" in page and f"{earlier['score']:.4f} against" in page
    lead = earlier["promoted_score"] - earlier["score"]
    assert not nights(flipped, margin=lead - 1e-6)["promoted"]
    assert outcome(nights(flipped, margin=lead)) == (True, "no worse")


def test_losses_within_the_margin_do_not_add_up(nights, tmp_path):
    def table(size, boundary):
        x = np.linspace(0, 1, size)
        return pd.DataFrame({"x": x, "label": x > boundary})

    table(1000, 0.5).to_csv(test := tmp_path / "test.csv", index=False)
    first, second, third, better, again = (
        nights(table(size, boundary), test=test, kernel="linear", C=100)
        for size, boundary in ((200, 0.51), (200, 0.545), (200, 0.58), (200, 0.5), (201, 0.53))
    )
    assert outcome(second) == (True, "no worse") and second["promotion"]["best"] == first["run"]
    assert outcome(third) == (False, "worse")
    assert f"worse than run {first['run']}" in third["promotion"]["reason"]
    assert better["promoted"] and better["promotion"]["best"] is None
    assert {one["against"] for one in again["promotion"]["sets"]} == {better["run"]}


def test_held_out_copies_stay_only_where_a_rollback_is_likely(nights, caplog):
    runs = [nights(orders(rows), keep_runs=1, margin=1) for rows in (200, 210, 220)]
    runs += [nights(orders(rows, scrambled=True), keep_runs=1) for rows in (200, 210)]
    kept = [one["held_out_as_read"] in nights.names(one) for one in runs]
    assert kept == [False, True, True, False, True]
    nights.promote(runs[0]["run"])
    assert "were pruned" in caplog.text
    assert outcome(nights(orders(230), margin=1)) == (False, "not compared")


def test_the_promoted_run_keeps_the_rows_that_it_was_promoted_with(nights, tmp_path):
    def flipped(table):
        return table.replace({"kept": "returned", "returned": "kept"})

    test = tmp_path / "test.csv"
    orders(400)[300:].to_csv(test, index=False)
    nights(orders(300), test=test)
    flipped(orders(400)[300:]).to_csv(test, index=False)
    assert outcome(nights(orders(300), test=test)) == (True, "already")
    assert outcome(nights(flipped(orders(300)), test=test)) == (False, "worse")


@pytest.mark.parametrize("metric", ["accuracy", "roc_auc"])
def test_a_class_may_come_but_a_load_that_lacks_one_is_refused(nights, metric):
    three = orders(400).assign(label=lambda t: t["label"].where(t["price"] < 58, "gift"))
    two = three[three["label"] != "gift"]
    nights(two)
    assert outcome(nights(three, metric=metric)) == (True, "no worse")
    assert outcome(nights(two, metric=metric)) == (False, "worse")


def test_columns_may_fill_or_be_dropped_and_a_private_one_is_never_copied(nights):
    table = orders(400).assign(email=[f"{n}@example.org" for n in range(400)], note=np.nan)
    first = nights(table, drop=["email"])
    assert set(copied(first)) == {"price", "age", "region", "note", "label"}
    filled = nights(table.assign(note=np.arange(400) % 2), drop=["email", "age"], margin=0.2)
    assert outcome(filled) == (True, "no worse") and "age" in copied(filled)


def test_what_cannot_be_compared_is_not_promoted(nights):
    first = nights(orders(400))
    unscored = nights(orders(410), holdout=0)
    wider = nights(orders(400).assign(size=np.arange(400) % 3), margin=0.5)
    (part,) = Path(first["model"]).with_name(first["held_out_as_read"]).glob("*.parquet")
    part.write_bytes(part.read_bytes()[:-40])
    damaged = nights(orders(420))
    shutil.rmtree(first["model"])
    causes = ["held no rows out", '"size"', "damaged", "does not exist"]
    for metrics, cause in zip([unscored, wider, damaged, nights(orders(420))], causes, strict=True):
        assert outcome(metrics) == (False, "not compared")
        assert cause in metrics["promotion"]["reason"]
    assert nights.promoted == first["run"]


@pytest.mark.parametrize("form", ["svmlight", "no header", "by time", "by group", "folder"])
def test_the_copy_holds_the_held_out_rows_of_any_source(tmp_path, form):
    def night(rows):
        table, path = orders(rows).assign(day=np.arange(rows) // 7), tmp_path / str(rows)
        given = {"target": "label"}
        if form == "svmlight":
            numbers = table[["price", "age"]].fillna(0).to_numpy() / 50
            dump_svmlight_file(numbers, table["label"] == "kept", str(path), comment="Orders")
            given = {}
        elif form == "folder":
            path.mkdir()
            table[:200].to_parquet(path / "0.parquet")
            table[200:].astype({"day": float, "region": "category"}).to_parquet(path / "1.parquet")
        else:
            table.to_csv(path, index=False, header=form != "no header")
            roles = {"no header": {"target": "3", "drop": ["1"]}, "by time": {"time": "day"}}
            given |= roles.get(form, {"group": "day"})
        return run_stages(data=path, out=tmp_path / "out", degrees=[2], **given)

    old, new = night(300), night(500)
    own, earlier = new["promotion"]["sets"]
    assert (own["rows"], own["score"]) == (new["held_out_rows"], new["accuracy"])
    assert (earlier["rows"], earlier["promoted_score"]) == (old["held_out_rows"], old["accuracy"])


def test_a_file_replaced_during_ingest_does_not_lend_its_labels(nights, monkeypatch):
    def replaced_first(*arguments):
        nights.settings(orders(400, scrambled=True))
        return held_out.keep_as_read(*arguments)

    monkeypatch.setattr(run, "keep_as_read", replaced_first)
    with pytest.raises(OSError, match="changed while it was read"):
        nights(orders(400))


def test_a_decision_by_hand_outlasts_the_same_work_again(nights, command):
    old, new = nights(orders(400)), nights(orders(420))
    assert new["promoted"]
    assert command(f"promote out {old['run'][:8]}").record["previous"] == new["run"]
    assert outcome(nights(orders(420))) == (False, "rolled back")
    assert nights.promoted == old["run"]
    bad = nights(orders(400, scrambled=True))
    nights.promote(bad["run"])
    assert outcome(nights(orders(400, scrambled=True))) == (True, "already")
    wrong = command("promote out ../x")
    assert wrong.status == 2 and all(one["run"] in wrong.messages for one in (old, new, bad))
    assert "holds no runs" in command("promote elsewhere abc").messages
    shutil.copytree(Path(old["model"]).parent, nights.out / "runs" / f"{old['run'][:6]}000000")
    with pytest.raises(InputError, match="2 runs whose id"):
        nights.promote(old["run"][:6])


def test_a_run_under_way_is_judged_against_what_is_promoted_meanwhile(nights):
    good, bad = nights(orders(400)), nights(orders(400, scrambled=True))
    nights.promote(bad["run"])
    under_way = evaluated(**nights.settings(orders(400, scrambled=True), C=1.01))
    assert under_way[1]["promoted"]
    with pointer_held(nights.out):
        by_hand = threading.Thread(target=nights.promote, args=[good["run"]])
        by_hand.start()
        by_hand.join(0.2)
        assert nights.promoted == bad["run"]
    by_hand.join()
    assert outcome(results.report(*under_way)) == (False, "worse")
    assert nights.promoted == good["run"]


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_pruning_spares_what_a_rollback_and_the_same_work_need(nights, place, request):
    if place == "s3":
        nights.out = f"{request.getfixturevalue('bucket')}/out"
    stores = {"dataset.zarr", "held-out.zarr", "gram.zarr"}
    first = nights(orders(200), keep_runs=1)
    bad = nights(orders(200, scrambled=True), keep_runs=1)
    assert stores <= nights.names(first) & nights.names(bad)
    last = nights(orders(210), keep_runs=1, margin=0.2)
    assert last["promoted"] and stores <= nights.names(last)
    for pruned in (first, bad):
        assert not stores & nights.names(pruned)
        assert {"model", "metrics.json", "report.html"} <= nights.names(pruned)
    nights.promote(first["run"])
    again = nights(orders(200, scrambled=True), keep_runs=1)
    assert outcome(again) == (False, "worse")
    assert again["promotion"]["sets"] == bad["promotion"]["sets"]
    assert again["kernel_entries"] == again["entries_read"] == 0
    assert again["gram"] is None and "gram.zarr" not in nights.names(again)
    same = ("trained", "landmarks", "accuracy", "nystrom_accuracy")
    assert [again[key] for key in same] == [bad[key] for key in same]


def test_other_limits_never_replace_a_promoted_nystrom_model(nights):
    first = nights(orders(400), no_refine=True)
    again = nights(orders(400), no_refine=True, disk_limit="20kB")
    assert again["reused"] and again["landmarks"] == first["landmarks"]


def test_crashed_runs_do_not_pile_up_and_a_users_files_stay(nights):
    def crash(rows):
        job = run.ingest(Settings(**nights.settings(orders(rows), keep_runs=2)), None)
        run.nystrom(job, run.gram(job, None), None)
        return job.folder

    good, noted = nights(orders(200)), crash(230)
    notes = [place / "notes.txt" for place in (noted.gram, noted.dataset, nights.out / "runs")]
    for note in notes:
        note.write_text("mine")
    crashed = [crash(rows) for rows in (250, 260, 270, 280)]
    left = {path.name for path in (nights.out / "runs").iterdir()}
    assert left == {good["run"], noted.id, "notes.txt", crashed[-2].id, crashed[-1].id}
    assert all(note.exists() for note in notes)
    assert {path.name for path in noted.gram.iterdir()} == {"notes.txt", "zarr.json"}
    assert nights(orders(230))["converged"]


def test_the_report_lists_each_run_once_with_its_standing(nights):
    tables = orders(400), orders(400, scrambled=True), orders(420), orders(420)
    found = [nights(table) for table in tables]
    assert 'id="runs"' not in Path(found[0]["report"]).read_text()
    section = Path(found[-1]["report"]).read_text().split('id="runs"')[1].split("</section>")[0]
    rows = section.split("<tr")[2:][::-1]
    standings = "promoted, then replaced", "not promoted: worse", "in use"
    for row, metrics, standing in zip(rows, found[:3], standings, strict=True):
        shown = metrics["run"], standing, f"{metrics['accuracy']:.4f}", f">{metrics['rows']}<"
        assert all(text in row for text in shown)
