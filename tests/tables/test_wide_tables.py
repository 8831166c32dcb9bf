"""Tables of many short columns, which are read many columns at a time."""

import numpy as np
import pandas as pd
import pytest

from ingesting import dense, read
from kernelpipe.errors import InputError
from kernelpipe.tables import reading
from kernelpipe.tables.columns import kinds
from kernelpipe.tables.formats.csv import Dialect


@pytest.fixture
def table():
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=(20, 5000)).round(3)
    numbers[generator.random(numbers.shape) < 0.05] = np.nan
    return pd.DataFrame(numbers).add_prefix("x").assign(y=["a", "b"] * 10)


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ",", "na_rep": "NA"}])
def test_a_wide_table_takes_few_calls_and_reads_as_in_pandas(table, tmp_path, monkeypatch, style):
    calls = []

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(name) or original(*a, **k))

    count(reading, "read_numbers")
    count(kinds, "full_match")
    count(Dialect, "cells")
    table.to_csv(tmp_path / "data", index=False, **style)
    features = table.drop(columns="y")
    expected = features.fillna(features.mean()).to_numpy()
    assert np.allclose(dense(read(tmp_path / "data", target="y")), expected, rtol=0, atol=1e-12)
    assert len(calls) < 50


def test_neighbouring_columns_keep_their_own_kinds(table, tmp_path):
    odd = {"x1": ["true", "false"], "x2": ["02139", "10001"], "x3": ["2024-01-31", ""]}
    odd |= {"x4": ["red", "blue"], "x5": ["", ""], "x6": ["v1", "v2"]}
    table.assign(**{name: cells * 10 for name, cells in odd.items()}).to_csv(
        tmp_path / "data", index=False
    )
    found = [column.kind for column in read(tmp_path / "data", target="y").preprocessing.columns]
    assert found[:7] == ["number", "boolean", "category", "date", "category", "category", "number"]


def test_a_bad_cell_is_named_among_thousands_of_columns(table, tmp_path):
    table["x4321"] = [*range(7), "12 EUR", *range(12)]
    table.to_csv(tmp_path / "data", index=False)
    with pytest.raises(InputError, match='line 9: column "x4321" holds "12 EUR"'):
        read(tmp_path / "data", target="y")
