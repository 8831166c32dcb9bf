"""What predict and export may replace, and what a CSV output escapes."""

import csv
from pathlib import Path

import pandas as pd
import pytest

TRAIN = "train flowers.csv --target label --scale none --out model"
PREDICT, EXPORT = "predict model new.csv", "export model"


@pytest.fixture
def trained(command, flowers, write_csv):
    write_csv("new.csv", flowers[0][:9])
    assert command(TRAIN).status == 0


@pytest.mark.parametrize("line", [PREDICT, EXPORT])
def test_other_files_are_replaced_only_with_overwrite(command, trained, line):
    table = pd.read_csv("flowers.csv")
    table.to_parquet("table.parquet")
    table.to_csv("table.csv.gz")
    texts = {"script.py": "print(1)\n", "text.parquet": "a\n", "text.gz": "a\n"}
    for name, text in (texts | {"checked.csv": "prediction,note\na,b\n"}).items():
        Path(name).write_text(text)
    Path("image").write_bytes(bytes(range(255, -1, -1)))
    command(f"{EXPORT if line == PREDICT else PREDICT} --out other")
    tables = "table.parquet", "table.csv.gz", "checked.csv", "flowers.csv"
    for out in map(Path, [*texts, "image", "other", *tables]):
        before, refused = out.read_bytes(), command(f"{line} --out {out}")
        assert refused.status == 2 and "--overwrite" in refused.messages
        assert out.read_bytes() == before
        assert command(f"{line} --out {out} --overwrite").status == 0
        assert out.read_bytes() != before


def test_an_earlier_output_or_an_empty_file_is_replaced(command, trained):
    for out in ("out.csv", "out.csv.gz", "out.parquet"):
        Path(out).touch()
        for options in ("--scores --keep x0", "", ""):
            assert command(f"{PREDICT} --out {out} {options}").status == 0
    assert [command(f"{EXPORT} --out out.model").status for _ in range(2)] == [0, 0]


def test_a_training_table_is_not_taken_for_predictions_by_its_target(command, flowers):
    table = pd.read_csv("flowers.csv").rename(columns={"label": "prediction"})
    table.to_csv("table.csv", index=False)
    command("train table.csv --target prediction --out model")
    assert command("predict model flowers.csv --out table.csv").status == 2


def test_an_input_is_never_replaced(command, trained):
    Path("job.toml").write_text("overwrite = true\n")
    Path("link.csv").symlink_to("new.csv")
    Path("parts").mkdir()
    pd.read_csv("new.csv").to_parquet("parts/0.parquet")
    Path("link.parquet").symlink_to("parts/0.parquet")
    for line, outs in {
        PREDICT: ["new.csv", "link.csv", "job.toml", "model/model.json"],
        "predict model parts": ["parts/0.parquet", "link.parquet"],
        EXPORT: ["job.toml", "model/model.json"],
    }.items():
        for out in map(Path, outs):
            before = out.read_bytes()
            assert command(f"{line} --config job.toml --overwrite --out {out}").status == 2
            assert out.read_bytes() == before


def test_every_escaped_cell_is_counted(command):
    notes = ["\n=1+1", "\r\n@x", " \t=1", "\ufeff=1", "\uff1d1+1", "a=1", "-1", "\nb"]
    labels = ["+ve"] * 4 + ["-ve"] * 4
    pd.DataFrame({"=note": notes, "x": range(8), "y": labels}).to_parquet("data")
    command("train data --target y --drop =note --out model")
    done = command("predict model data --keep =note --out out.csv")
    with open("out.csv", newline="") as file:
        written = list(csv.reader(file))
    expected = ["'=note", *(f"'{note}" for note in notes[:5]), *notes[5:]]
    assert written == [
        list(row) for row in zip(expected, ["prediction", *(f"'{y}" for y in labels)], strict=True)
    ]
    assert done.record["escaped_cells"] == 14
    assert '14 cells (8 in "prediction", 6 in "=note")' in done.messages
    assert command("predict model data --keep =note --out o.parquet").record["escaped_cells"] == 0
