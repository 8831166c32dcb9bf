"""The stages of a run, as plain functions on threads."""

import json
from html.parser import HTMLParser

import pytest
import zarr

from kernelpipe.errors import InputError
from kernelpipe.pipeline import results, run
from kernelpipe.pipeline.folders import find_model
from kernelpipe.settings import Settings


@pytest.fixture
def stages(flowers, tmp_path):
    def run_all(**changes):
        given = {"data": tmp_path / "flowers.csv", "target": "label", "out": tmp_path / "out"}
        job = run.ingest(Settings(**given | changes), None)
        stored = run.gram(job, None)
        start = run.nystrom(job, stored, None)
        metrics = results.evaluate(job, stored, start, run.refine(job, stored, start, None))
        return results.report(job, metrics, results.costs(job), {"ingest": 0.5, "refine": 1.0})

    return run_all


def test_the_whole_matrix_a_panel_and_a_cold_start_reach_the_same_optimum(stages, tmp_path):
    whole = stages(out=tmp_path / "whole")
    panel = stages(out=tmp_path / "panel", disk_limit="100kB")
    cold = stages(out=tmp_path / "cold", disk_limit="100kB", landmarks=0)
    rows = whole["rows"]
    assert rows + whole["held_out_rows"] == 400
    assert zarr.open_array(whole["gram"]).shape == (rows, rows)
    store = zarr.open_array(panel["gram"])
    assert store.shape == (rows, panel["landmarks"]) and store.nbytes <= 100_000
    assert cold["gram"] is cold["nystrom_accuracy"] is None
    for other in (whole, panel):
        assert other["entries_read"] >= rows
        assert other["objective"] == pytest.approx(cold["objective"], rel=1e-4)
        assert min(other["accuracy"], other["nystrom_accuracy"]) > 0.65 > other["baseline_accuracy"]


def test_landmarks_beyond_the_disk_limit_are_computed_instead(stages):
    metrics = stages(disk_limit="100kB", landmarks=120, no_refine=True)
    assert metrics["gram_shape"][1] < metrics["landmarks"] == 120
    assert metrics["accuracy"] == stages(landmarks=120, no_refine=True)["accuracy"]


def test_the_same_work_is_reused_and_other_work_gets_its_own_folder(stages, tmp_path):
    first, again, other = stages(), stages(max_time=60), stages(C=5)
    assert again["run"] == first["run"] != other["run"]
    assert again["kernel_entries"] == 0 < first["kernel_entries"]
    assert again["accuracy"] == first["accuracy"]
    assert str(find_model(tmp_path / "out")) == other["model"]
    assert str(find_model(tmp_path / "out/runs" / first["run"])) == first["model"]


def test_a_run_that_stops_short_is_not_promoted_until_it_is_finished(stages, tmp_path):
    assert stages(C=100, max_time=1e-9)["stopped_short"]
    with pytest.raises(InputError, match=r"No run in .* has been promoted"):
        find_model(tmp_path / "out")
    good = stages()
    stages(C=100, max_time=1e-9)
    assert str(find_model(tmp_path / "out")) == good["model"]
    finished = stages(C=100)
    assert finished["converged"] and str(find_model(tmp_path / "out")) == finished["model"]


def test_a_nystrom_run_is_promoted(stages, tmp_path):
    metrics = stages(no_refine=True)
    assert metrics["kkt_gap"] is None and metrics["accuracy"] == metrics["nystrom_accuracy"]
    assert str(find_model(tmp_path / "out")) == metrics["model"]


def test_scaling_is_fitted_on_the_training_rows_alone(stages, flowers, write_csv):
    rows, labels = flowers
    far = write_csv("far.csv", rows * 1000, labels)
    scored, unscored = stages(test=far), stages(holdout=0)
    assert scored["rows"] == scored["held_out_rows"] == 400
    assert scored["run"] == unscored["run"] and unscored["accuracy"] is None


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_keeps_users_text_as_text(
    stages, flowers, write_csv, tmp_path
):
    rows, labels = flowers
    labels = [label.replace("rose", "<script>rose</script>") for label in labels]
    test = write_csv("test.csv", rows, ["<iframe>", *labels[1:]])
    metrics = stages(data=write_csv("<img>.csv", rows, labels), test=test)
    folder = tmp_path / "out/runs" / metrics["run"]
    page = Page((folder / "report.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "iframe", "img"} and page.links == ["data:,"]
    assert {"polyline", "table"} <= page.tags
    for text in ("<script>rose</script>", "<iframe>", "<img>.csv", f"{metrics['accuracy']:.2%}"):
        assert text in page.text
    assert json.loads((folder / "metrics.json").read_text())["unmatched_labels"] == ["<iframe>"]
