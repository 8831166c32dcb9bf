"""The stages of a run, as plain functions on threads."""

import pytest
import zarr

from kernelpipe.errors import InputError
from kernelpipe.pipeline.run_folders import find_model
from stages import run_stages


@pytest.fixture
def stages(flowers, tmp_path):
    def run_all(**changes):
        given = {"data": tmp_path / "flowers.csv", "target": "label", "out": tmp_path / "out"}
        given |= {"margin": 0.5, "degrees": [2]}
        return run_stages(**given | changes)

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
