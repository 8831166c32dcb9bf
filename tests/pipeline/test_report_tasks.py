"""The reports of regression and novelty detection: their figures, and their verdicts."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, r2_score

from kernelpipe import load_model
from kernelpipe.pipeline.report.sample import r2_margin
from reports import Report, is_inside
from stages import run_stages


@pytest.fixture
def report(write_csv, tmp_path):
    def of(task, rows, labels=None, **settings):
        given = {"data": write_csv("rows.csv", rows, labels), "out": tmp_path / task}
        given |= {"no_target": True} if labels is None else {"target": "label"}
        return Report(run_stages(**given | settings, task=task, degrees=[2]))

    return of


def waves(columns, size=500, noise=0.2):
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(size, columns))
    values = np.sin(2 * rows[:, 0]) + rows[:, -1] + noise * generator.normal(size=size)
    return 1000 + 50 * rows, values


@pytest.mark.parametrize("unit", [1e6, 1e-6])
def test_a_curve_and_its_errors_are_the_models_in_the_targets_units(report, write_csv, unit):
    rows, values = waves(1)
    test = write_csv("test.csv", rows[400:], unit * values[400:])
    page = report("regression", rows[:400], unit * values[:400], test=test)
    model, figures = load_model(page.metrics["model"]), page.figures
    steps = np.linspace(*figures["curve"]["limits"], len(figures["curve"]["fitted"]))
    assert figures["curve"]["fitted"] == pytest.approx(model.predict(steps), abs=5e-3 * unit)
    true, predicted = unit * values, model.predict(rows)
    assert page.metrics["training_r2"] == pytest.approx(r2_score(true[:400], predicted[:400]))
    expected = mean_absolute_error(true[:400], predicted[:400])
    assert page.metrics["training_mae"] == pytest.approx(expected)
    pairs = np.sort(np.column_stack([true, predicted])[400:], axis=0)
    assert np.sort(figures["predictions"], axis=0) == pytest.approx(pairs, abs=1e-3 * unit)
    edges, shares = np.array(figures["spread"]["edges"]), figures["spread"]["shares"]["held_out"]
    assert np.dot(shares, edges[:-1] >= 0) == pytest.approx(np.mean((true > predicted)[400:]))
    assert {"curve", "predictions", "spread"} <= page.ids and "confusion" not in page.ids
    assert "Better than guessing" in page.text and "No sign of overfitting" in page.text


def test_a_surfaces_regions_are_where_the_model_predicts_each_band(report):
    page = report("regression", *waves(2))
    found, model = page.figures["boundary"], load_model(page.metrics["model"])
    edges = [float(name.split()[-1].replace("−", "-")) for name in page.figures["groups"][:-1]]
    probes = np.random.default_rng(1).uniform(*found["limits"], size=(1000, 2))
    values = model.predict(probes)
    bands = pairwise([-np.inf, *edges, np.inf])
    for outlines, (low, high) in zip(found["regions"], bands, strict=True):
        assert np.mean(is_inside(probes, outlines) == ((low < values) & (values < high))) > 0.99


def test_the_margin_of_r2_covers_its_spread_over_fresh_samples():
    true, noise = np.random.default_rng(0).normal(size=(2, 300, 200))
    found = [r2_score(y, y + 0.6 * error) for y, error in zip(true, noise, strict=True)]
    margin = r2_margin(true[0], true[0] + 0.6 * noise[0], None, 200)
    assert margin == pytest.approx(2 * np.std(found), rel=0.3)


@pytest.mark.parametrize(
    ("unit", "settings", "said", "unsaid"),
    [
        (1, {"gamma": 20}, ["It overfits: γ is too large", "--task regression -C"], "Better than"),
        (1, {"epsilon": 100}, ["It underfits: ε is large", "No better than"], "C is"),
        (1e5, {"scale": "none"}, ["It underfits: C is small"], "Better than"),
        (1, {"no_refine": True, "metric": "mae"}, ["An approximation", "Better than"], "proved"),
        (1, {"holdout": 0}, ["Not scored on new rows", "of the training rows"], "Held out"),
        (0, {}, ["No R² on new rows"], "nan"),
    ],
)
def test_a_regressions_verdict_names_what_is_wrong(report, unit, settings, said, unsaid):
    rows, values = waves(6)
    text = report("regression", rows, unit * values, **settings).text
    assert [words for words in said if words not in text] == [] and unsaid not in text


def test_novelty_without_labels_shows_its_boundary_and_claims_no_score(report):
    rows, _ = waves(2, 1000)
    page = report("novelty", rows, nu=0.1)
    found, model = page.figures["boundary"], load_model(page.metrics["model"])
    probes = np.random.default_rng(1).uniform(*found["limits"], size=(1000, 2))
    assert np.mean(is_inside(probes, found["regions"][0]) == (model.predict(probes) == 1)) > 0.99
    spread = page.figures["spread"]
    for side, key in (("training", "training_flagged"), ("held_out", "flagged")):
        flagged = np.dot(spread["shares"][side], np.array(spread["edges"][1:]) <= 0)
        assert flagged == pytest.approx(page.metrics[key])
    assert "Not scored: there are no labels" in page.text and "guessing" not in page.text.lower()
    assert "It flags about the share that nu asks for" in page.text
    assert "γ is too large" in report("novelty", rows, nu=0.1, gamma=100).text


def test_novelty_with_labels_is_scored_beside_guessing(report):
    rows, labels = waves(3)[0] - 1000, np.where(np.arange(500) % 12, 1, -1)
    page = report("novelty", rows * np.where(labels > 0, 1, 9)[:, None], labels, nu=0.15)
    assert "Better than guessing" in page.text and "no labels" not in page.text
    assert "confusion" in page.ids and "normal taken for novel" in page.text


def test_labels_and_targets_that_cannot_score_claim_nothing(report, write_csv):
    rows, values = waves(3, 100)
    text = report("novelty", rows, np.ones(100, int), nu=0.1).text
    assert "all have one label" in text and "than guessing" not in text
    for known, said in ((0, "No held-out row has a target"), (50, "on 50 held-out rows")):
        test = write_csv("test.csv", rows, [*values[:known], *[""] * (100 - known)])
        page = report("regression", rows, values, test=test)
        assert said in page.text and len(page.figures["predictions"]) == (known or 100)


def test_a_targets_name_stays_text(report, write_csv):
    rows, values = waves(1, 100)
    file, name = write_csv("t.csv", rows, values), "<script>\u202e</svg>"
    file.write_text(file.read_text().replace("label", name), encoding="utf-8")
    page = report("regression", rows, values, data=file, target=name)
    assert "script" not in page.tags and "<script>" in page.text and "\u202e" not in page.html
