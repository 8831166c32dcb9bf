"""The report: its figures against the model, its verdicts, and the page in a browser."""

import shutil

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.decomposition import KernelPCA

from kernelpipe import load_model
from kernelpipe.kernels.shards import ListedShards
from kernelpipe.pipeline.report import charts, verdict
from kernelpipe.pipeline.report.axes import linear_axis
from kernelpipe.pipeline.report.page import render_report
from kernelpipe.pipeline.report.sample import MOST_SHARDS, draw_places
from reports import Report, is_inside
from stages import run_stages


@pytest.fixture
def report(write_csv, tmp_path):
    def of(rows, labels, **settings):
        given = {"data": write_csv("rows.csv", rows, labels), "target": "label"}
        return Report(run_stages(**given | settings, out=tmp_path / "out", degrees=[2, 3]))

    return of


def rings(size=500, classes=2):
    """Rings around (1000, −3), in units that differ by column."""
    generator = np.random.default_rng(0)
    labels = generator.integers(classes, size=size)
    radius, angle = generator.normal(1 + labels, 0.08), generator.uniform(0, 2 * np.pi, size)
    rows = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return rows * [50, 0.01] + [1000, -3], labels


def noisy(size=1000):
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(size, 8))
    return rows, (rows[:, 0] + 0.6 * generator.normal(size=size) > 0).astype(int)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_regions_are_the_models_own_in_the_columns_units(report, classes):
    rows, labels = rings(classes=classes)
    page = report(rows, labels, C=10)
    found, model = page.figures["boundary"], load_model(page.metrics["model"])
    probes = np.random.default_rng(1).uniform(*found["limits"], size=(2000, 2))
    predicted = model.predict(probes)
    for code, outlines in enumerate(found["regions"]):
        assert np.mean(is_inside(probes, outlines) == (predicted == code)) > 0.995
    distances = np.abs((np.array(found["points"])[:, None] - rows) / [50, 0.01]).sum(axis=2)
    assert distances.min(axis=1).max() < 1e-3
    assert labels[distances.argmin(axis=1)].tolist() == page.figures["codes"]


def test_the_points_are_kernel_components_and_the_marked_ones_support_vectors(report):
    rows, labels = rings()
    page = report(rows, labels, holdout=0)
    figures, model = page.figures, load_model(page.metrics["model"])
    distances = np.abs((np.array(figures["boundary"]["points"])[:, None] - rows) / [50, 0.01])
    places = distances.sum(axis=2).argmin(axis=1)
    assert sorted(places[figures["is_vector"]]) == sorted(model.support_)
    scaled = (rows[places] - rows.mean(axis=0)) / rows.std(axis=0)
    expected = KernelPCA(2, kernel="rbf", gamma=page.metrics["gamma"]).fit_transform(scaled)
    np.testing.assert_allclose(np.abs(figures["components"]), np.abs(expected), atol=1e-3)


def test_the_plane_parts_the_rings_and_does_not_claim_to_part_a_chequerboard(report):
    page = report(*rings())
    found = page.figures["lifted"]
    x, y, z = np.transpose(found["points"])
    np.testing.assert_allclose(z, x**2 + y**2, atol=1e-2)
    is_above = np.column_stack([x, y, z, np.ones_like(z)]) @ found["plane"] > 0
    assert (is_above == (np.array(found["codes"]) == 0)).all()
    assert "A plane parts them" in page.text and found["parted_flat"] < 0.75
    rows = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    page = report(rows, rows.prod(axis=1) > 0)
    assert page.figures["lifted"]["parted"] < 0.75 and "A plane" not in page.text


def test_the_training_score_is_the_models_on_its_rows(report):
    rows, labels = noisy(400)
    page = report(rows, labels, holdout=0)
    expected = np.mean(load_model(page.metrics["model"]).predict(rows) == labels)
    assert page.metrics["training_accuracy"] == expected < 1
    assert "Not scored on new rows" in page.text and "No sign of overfitting" not in page.text


@pytest.mark.parametrize(
    ("settings", "said", "unsaid"),
    [
        ({}, ["The proved optimum", "Better than guessing"], "underfit"),
        ({"kernel": "linear", "metric": "roc_auc"}, ["No sign of overfitting", "ROC AUC"], "γ"),
        ({"gamma": 20}, ["It overfits: γ is too large", "--gamma 0.125,1.58,20"], "Better than"),
        ({"C": 1000}, ["It overfits: C is probably too large", "-C 1,31.6,1000"], "γ is"),
        ({"C": 1e-4}, ["It underfits: C is small"], "Better than"),
        ({"gamma": 1e-7}, ["It underfits: γ is small"], "Better than"),
        ({"gamma": 20, "no_refine": True, "landmarks": 8}, ["γ is large"], "γ is small"),
        ({"no_refine": True}, ["An approximation", "filled: landmark"], "proved"),
        ({"C": 100, "max_time": 1e-9}, ["Not converged"], "proved"),
        ({"kernel": "sigmoid", "gamma": 2}, ["A stationary point"], "The proved optimum"),
    ],
)
def test_the_verdict_names_what_is_wrong(report, settings, said, unsaid):
    text = report(*noisy(), **settings).text
    assert [words for words in said if words not in text] == [] and unsaid not in text


def test_a_lead_on_few_rows_is_not_taken_for_a_finding(report):
    scores = {"accuracy": 0.7, "score": 0.7, "baseline_score": 0.5, "training_score": 0.8}
    metrics = report(*noisy()).metrics | scores
    few, many = (verdict.findings(metrics | {"scored_rows": rows}) for rows in (10, 1000))
    assert [one.tone for one in few] == ["good", "doubt", "doubt", "good"]
    assert [one.tone for one in many] == ["good", "good", "bad", "good"]


def test_a_weighted_model_that_finds_a_rare_class_is_not_said_to_underfit(report):
    rows, _ = noisy(2000)
    is_rare = rows[:, 0] + np.random.default_rng(1).normal(size=2000) > 2
    page = report(rows[:, :3], is_rare, class_weight="balanced", metric="accuracy")
    assert page.metrics["accuracy"] < page.metrics["baseline_accuracy"]
    assert "it does find rarer classes" in page.text and "underfit" not in page.text


def test_a_sample_of_sorted_rows_reads_few_shards_and_keeps_the_classes_shares():
    class Counted(ListedShards):
        def read(self, number):
            read.append(number)
            return super().read(number)

    read, rows = [], np.arange(100_000.0)[:, None]
    shards = Counted(np.array_split(rows, 301))
    places = draw_places(shards, 0)
    assert (shards[places][:, 0] == places).all()
    assert len(read) == MOST_SHARDS and len(set(places)) == len(places)
    assert np.mean(places >= 75_000) == pytest.approx(0.25, abs=0.03)


def test_a_thousand_classes_show_those_with_most_mistakes_on_a_small_page(report):
    page, counts = report(*noisy(200)), 5 * np.eye(1000, dtype=int)
    counts[700, 3], counts[900, 700] = 9, 4
    per_class = [{"class": n, "rows": 14, "precision": None, "recall": 1} for n in range(1000)]
    many = {"classes": list(range(1000)), "per_class": per_class}
    metrics = page.metrics | many | {"confusion_matrix": counts.tolist()}
    found = charts.confusion(metrics)
    assert found.mistakes == [(700, 3, 9), (900, 700, 4)]
    assert [sum(line) for line in found.counts[-2:]] == [14, 9]
    assert len(render_report(metrics, page.costs, page.figures)) < 100_000


@pytest.mark.parametrize(("width", "plots"), [(2, {"boundary", "lifted"}), (3000, set())])
def test_sparse_rows_are_drawn(tmp_path, width, plots):
    rows = sparse.random_array((300, width), density=1.5 / width, rng=0, format="csr")
    dump_svmlight_file(rows.toarray(), rows.sum(axis=1) > 0.7, str(tmp_path / "rows.svm"))
    page = Report(run_stages(data=tmp_path / "rows.svm", out=tmp_path / "out", kernel="chi2"))
    assert page.ids & {"boundary", "lifted"} == plots
    assert len(page.figures["components"]) == page.metrics["rows"]


def test_rows_that_are_all_alike_still_give_a_page(report):
    page = report(np.ones((20, 2)), [0, 1] * 10, holdout=0)
    assert "It underfits" in page.text and "No plane" in page.text and "nan," not in page.html


@pytest.mark.parametrize("limits", [(0, 1), (1e9, 1e9 + 0.01), (-3e-12, 1e-12), (-4e30, 9e30)])
def test_ticks_say_their_values_at_any_scale(limits):
    ticks = linear_axis("", *limits).ticks
    assert ticks and all(limits[0] <= value <= limits[1] for value, _ in ticks)
    for value, text in ticks:
        read = float(text.replace(",", "").replace("−", "-"))
        assert abs(read - value) < 1e-3 * (limits[1] - limits[0])


@pytest.fixture
def hostile(report, write_csv):
    """A report whose labels, column names and file name are markup, or very long."""
    rows, codes = rings(classes=4)
    labels = np.array(["<script>a</script>", "W" * 300 + "1", "W" * 300 + "2", "\u202eb"])[codes]
    files = [write_csv("<img>.csv", rows, labels), write_csv("t.csv", rows, ["<b>", *labels[1:]])]
    for file in files:
        file.write_text(file.read_text().replace("x0,x1", "</svg><iframe>," + "M" * 300))
    return report(rows, labels, data=files[0], test=files[1])


def test_the_page_is_self_contained_and_keeps_users_text_as_text(hostile, tmp_path):
    assert not hostile.tags & {"script", "iframe", "img"} and hostile.links == ["data:,"]
    for text in ("<script>a</script>", "</svg><iframe>", "<img>.csv", "<b>", "WW1", "WW2"):
        assert text in hostile.text
    assert "\u202e" not in hostile.html and str(tmp_path) not in hostile.html
    assert f"{hostile.metrics['accuracy']:.2%}" in hostile.text
    assert render_report(hostile.metrics, hostile.costs, hostile.figures) == hostile.html


def test_a_browser_shows_the_plots_wide_and_narrow_with_no_error_and_no_request(hostile, report):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    rows, labels = rings()
    shared = {"components": ".vector", "gap": ".goal", "costs": ".line", "nystrom": ".track"}
    pages = {
        hostile: {"boundary": ".vector", "lifted": ".box", "confusion": "table"},
        report(rows[:, :1], 1e-6 * rows[:, 1], task="regression"): {
            "curve": ".tube",
            "predictions": ".dots",
            "spread": ".tube",
        },
        report(rows, labels, task="novelty"): {"boundary": ".region", "spread": ".line"},
    }
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        page, errors, requests = browser.new_page(offline=True), [], []
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        for shown, marks in pages.items():
            page.goto(shown.path.as_uri())
            for width in (1400, 320):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                for section, mark in (shared | marks).items():
                    box = page.locator(f"#{section} {mark}").first.bounding_box()
                    assert 20 < box["width"] <= width - box["x"], section
            assert page.locator("section h2").first.inner_text() == "Verdict"
        assert errors == [] and requests == [shown.path.as_uri() for shown in pages]
