"""A model's preprocessing as the steps of a scikit-learn Pipeline.

A pickle names the code that it needs, so no step may hold a function of ours, or a lambda.
"""

import unicodedata
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import groupby
from operator import itemgetter
from operator import methodcaller as call
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.utils.extmath import safe_sparse_dot

from kernelpipe.errors import InputError
from kernelpipe.tables.columns.labels import match_labels
from kernelpipe.tables.frames import PANDAS_BLANKS
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tables.spelling import MISSING
from kernelpipe.tables.table import BOOLEAN, CATEGORY, DATE, Column, Schema
from kernelpipe.words import listed

type Steps = list[tuple[str, Any]]

_BLANKS = {rf"(?i)^\s*(?:{MISSING})\s*$": np.nan}
_BOOLEANS = {r"(?i)^\s*true\s*$": "1", r"(?i)^\s*false\s*$": "0"}


def matrix_steps(preprocessing: Preprocessing | None, width: int, densify: bool) -> Steps:
    """The steps for rows that are already numbers."""
    columns = preprocessing.columns if preprocessing else ()
    steps: Steps = []
    if densify or any(column.offset for column in columns):
        # A product with the identity is the one library call that takes both kinds of matrix.
        same = sparse.eye_array(width, format="csr")
        steps = function_steps(densify=partial(safe_sparse_dot, b=same, dense_output=True))
    return steps + (_scaling(preprocessing, columns) if preprocessing else [])


def table_steps(preprocessing: Preprocessing, is_sparse: bool) -> Steps:
    """The steps for a data frame with the training file's columns."""
    runs = groupby(preprocessing.numeric, lambda one: (one.kind == DATE, one.date_format))
    parts = [
        (f"numbers{at}", Pipeline(_numbers(preprocessing, list(run))))
        for at, (_, run) in enumerate(runs)
    ]
    if preprocessing.categorical:
        parts.append(("categories", Pipeline(_categories(preprocessing.categorical, is_sparse))))
    return [*_naming(preprocessing.schema), ("features", FeatureUnion(parts))]


def probe_frame(preprocessing: Preprocessing) -> Any:
    """A small table with the training file's columns, and with a missing cell in every column."""
    pandas, generator, size = _pandas(), np.random.default_rng(0), 16
    cells: dict[str, list[Any]] = dict.fromkeys(preprocessing.schema.columns, [0] * size)
    for one in preprocessing.columns:
        values: Any = (one.fill or 0) + one.spread * generator.random(size)
        if one.kind == DATE:
            moments = pandas.to_datetime(np.arange(size) * 3456 + 19_000 * 24, unit="h")
            values = moments.strftime(one.date_format or "%Y-%m-%d %H:%M")
        elif one.kind in (BOOLEAN, CATEGORY):
            values = generator.choice(one.categories or [False, True], size)
            # Beside a missing cell, a word such as "None" shows that the frame has kept such words.
            values[-1] = min(PANDAS_BLANKS.intersection(one.categories), default=values[-1])
        cells[one.name] = [None, *values.tolist()[1:]]
    frame = pandas.DataFrame(cells)
    return frame if preprocessing.schema.header else frame.set_axis(range(len(cells)), axis=1)


def _naming(schema: Schema) -> Steps:
    """Name a headerless table's columns by position, whether or not the target is among them."""
    if schema.header:
        return []
    names = [name for name in schema.columns if name != schema.target]
    places = list(map(int, names))
    pick = call("take", places, axis=1) if places[-1] < len(places) else itemgetter(places)
    return function_steps(
        frame=_pandas().DataFrame, pick=pick, name=call("set_axis", names, axis=1)
    )


def _numbers(preprocessing: Preprocessing, columns: Sequence[Column]) -> Steps:
    pandas, first = _pandas(), columns[0]
    steps = function_steps(
        pick=itemgetter([c.name for c in columns]), blanks=call("replace", regex=_BLANKS)
    )
    if first.kind == DATE:
        steps += function_steps(
            trim=call("replace", regex={r"^\s+|\s+$": ""}),
            parse=call(
                "apply", pandas.to_datetime, format=first.date_format or "ISO8601", utc=True
            ),
            since=call("sub", pandas.Timestamp("1970-01-01", tz="UTC").as_unit("s")),
            days=call("div", pandas.Timedelta(days=1).as_unit("s")),
        )
    else:
        steps += function_steps(booleans=call("replace", regex=_BOOLEANS))
    steps += function_steps(
        floats=call("astype", "float64"),
        fill=call("fillna", {c.name: c.fill for c in columns if c.fill is not None}),
        array=call("to_numpy"),
    )
    return steps + _scaling(preprocessing, columns)


def _scaling(preprocessing: Preprocessing, columns: Sequence[Column]) -> Steps:
    if preprocessing.scale == "none":
        return []
    offsets, spreads = np.array([(column.offset, column.spread) for column in columns]).T
    scaler = StandardScaler(with_mean=bool(offsets.any()))
    scaler.mean_, scaler.scale_, scaler.n_features_in_ = offsets, spreads, len(columns)
    floor = function_steps(floor=partial(np.maximum, 0)) if preprocessing.nonnegative else []
    return [("scale", scaler), *floor]


def _categories(columns: Sequence[Column], is_sparse: bool) -> Steps:
    if lost := [column.name for column in columns if PANDAS_BLANKS & set(column.categories)]:
        warnings.warn(
            f'The categories of {listed(lost)} include words such as "NA" or "None", which '
            "pandas.read_csv turns into missing cells. Read with keep_default_na=False.",
            stacklevel=5,
        )
    known = [np.array(column.categories, object) for column in columns]
    encoder = OneHotEncoder(categories=known, handle_unknown="ignore", sparse_output=is_sparse)
    encoder.fit(np.array([[column.categories[0] for column in columns]], object))
    spellings = {column.name: found for column in columns if (found := _spellings(column))}
    steps = function_steps(
        pick=itemgetter([column.name for column in columns]),
        text=call("astype", "string"),
        blanks=call("fillna", ""),
        trim=call("map", str.strip),
        accents=call("map", partial(unicodedata.normalize, "NFC")),
        respell=call("replace", spellings),
        array=call("to_numpy", object),
    )
    return [*steps, ("encode", encoder)]


def _spellings(column: Column) -> dict[str, str]:
    """The category behind each text that pandas may make of one: 007 becomes 7, or 7.0."""
    read = {"True": "True", "False": "False"}
    for category in column.categories:
        with suppress(ValueError):
            read[str(float(category))] = f"{float(category):.15g}"
            read[str(int(category))] = str(int(category))
    places = match_labels(list(read.values()), column.categories)
    found = {text: column.categories[at] for text, at in zip(read, places, strict=True) if at >= 0}
    return {text: category for text, category in found.items() if text not in column.categories}


def function_steps(**functions: Callable[[Any], Any]) -> Steps:
    return [(name, FunctionTransformer(function)) for name, function in functions.items()]


def plain_pipeline(steps: Steps) -> Pipeline:
    """A Pipeline that ignores scikit-learn's global `transform_output`, which would break it."""
    return Pipeline(steps).set_output(transform="default")


def _pandas() -> Any:
    try:
        return import_module("pandas")
    except ImportError:
        raise InputError("A table's preprocessing is exported with pandas. Install it.") from None
