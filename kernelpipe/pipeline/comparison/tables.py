"""A comparison's record as text."""

from kernelpipe.limits import format_bytes
from kernelpipe.metrics import METRIC_NAMES
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.comparison.winners import HORIZON, JOBS
from kernelpipe.words import aligned, count, duration

SETTINGS = ("C", "epsilon", "nu")
_HEADINGS = {"gram": "Gram", "fit": "fit", "predict": "predict a row"}


def described(record: Record) -> str:
    rows, fit_rows, all_rows = record["rows"], record["fit_rows"], record["all_rows"]
    parts = [
        f"Measured on one core: the Gram matrix of {record['sample_rows']:,} rows of "
        f"{record['features']:,} features, with gamma {record['gamma']:.4g} and coef0 "
        f"{record['coef0']:g}.",
        aligned([_names(row) | _gram_cells(row) for row in rows], 2),
    ]
    if fit_rows:
        given = [f"{name} {record[name]:g}" for name in SETTINGS if record[name] is not None]
        scored, metric = "It has no score, as no held-out labels can give one.", ""
        if record["metric"]:
            scored = f"It is scored on {record['held_out_rows']:,} held-out rows."
            metric = METRIC_NAMES[record["metric"]]
        parts += [
            f"Measured: an SVM on {fit_rows:,} rows, with {' and '.join(given)}. {scored}",
            aligned([_names(row) | _fit_cells(row, metric) for row in rows], 2),
        ]
    parts += [
        f"Projected to all {all_rows:,} rows, on one core:",
        aligned([_names(row) | _projected_cells(row["projected"], fit_rows) for row in rows], 2),
    ]
    if record["winners"]:
        parts += [
            f"The quickest, up to {HORIZON * all_rows:,} rows. A ~ marks a projected count.",
            aligned(_winner_table(record["winners"], JOBS if fit_rows else JOBS[:1]), 5),
        ]
    return "\n".join([*parts, record["advice"]])


def _kernel(row: Record) -> str:
    return row["kernel"] if row["degree"] is None else f"{row['kernel']} {row['degree']}"


def _names(row: Record) -> dict[str, str]:
    order = f", order {row['order']}" if row["order"] else ""
    return {"kernel": _kernel(row), "method": row["method"] + order}


def _gram_cells(row: Record) -> dict[str, str]:
    cells = {"dimension": count(row["dimension"]), "operations": count(row["operations"])}
    if not row["measured"]:
        memory = f"needs {format_bytes(row['feature_bytes'])}"
        return cells | {"time": "not measured", "memory": memory, "max error": "", "relative": ""}
    cells |= {"time": duration(row["seconds"]), "memory": format_bytes(row["peak_bytes"])}
    if row["method"] == "trick":
        return cells | {"max error": "reference", "relative": ""}
    errors = {"max error": row["max_error"], "relative": row["relative_error"]}
    return cells | {name: "overflow" if e is None else f"{e:.1e}" for name, e in errors.items()}


def _fit_cells(row: Record, metric: str) -> dict[str, str]:
    cells = dict.fromkeys(["fit", "predict a row", metric], "")
    if row["fit_seconds"] is None:
        stop = row["stopped"]
        how = stop and f"stopped short on {stop['rows']:,} rows in {duration(stop['seconds'])}"
        return cells | {"fit": how or "not measured"}
    cells |= {
        "fit": duration(row["fit_seconds"]),
        "predict a row": duration(row["predict_seconds"]),
    }
    return cells | {metric: "" if row["score"] is None else f"{row['score']:.4f}"}


def _projected_cells(projected: Record, fit_rows: int) -> dict[str, str]:
    forms = [("Gram", "seconds", duration), ("its memory", "peak_bytes", format_bytes)]
    if fit_rows:
        forms += [("fit", "fit_seconds", duration), ("predict a row", "predict_seconds", duration)]
    return {
        heading: "" if projected[key] is None else f"~{form(projected[key])}"
        for heading, key, form in forms
    }


def _winner_table(winners: list[Record], jobs: tuple[str, ...]) -> list[dict[str, str]]:
    lines: dict[tuple[str, str], dict[str, str]] = {}
    for entry in winners:
        names = {"kernel": _kernel(entry), "among": entry["among"]}
        blank = names | {_HEADINGS[job]: "" for job in jobs}
        first, *later = entry["leaders"]
        turns = (f"{t['method']} from {'~' * t['projected']}{t['from_rows']:,}" for t in later)
        line = lines.setdefault((names["kernel"], names["among"]), blank)
        line[_HEADINGS[entry["job"]]] = ", ".join([first["method"], *turns])
    return list(lines.values())
