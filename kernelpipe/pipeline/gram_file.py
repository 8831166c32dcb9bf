"""A Gram store from data files."""

import logging
from typing import Any

import numpy as np

from kernelpipe.pipeline.gram import GramRecord, write_gram
from kernelpipe.pipeline.ingest import prepare, read_data
from kernelpipe.pipeline.progress import TileLog
from kernelpipe.pipeline.where import working
from kernelpipe.settings import Settings
from kernelpipe.tables.reading import read_like

log = logging.getLogger("kernelpipe")


def gram(settings: Settings) -> dict[str, Any]:
    """The `gram` command. The scaling and γ come from DATA, and serve --against too."""
    source, out = settings.path("data"), settings.path("out")
    data = prepare(read_data(settings), settings)
    columns = None
    if settings.against is not None:
        other = read_like(settings.against, data.preprocessing.schema)
        columns = data.preprocessing.apply(other.rows)
        if not isinstance(data.rows, np.ndarray):
            # An svmlight file may have features that the first file never uses.
            data.rows.resize(data.rows.shape[0], columns.shape[1])
    with working(settings) as client:
        written = write_gram(
            data.rows,
            out,
            data.kernel,
            Y=columns,
            tile=settings.tile,
            dtype=settings.dtype,
            layout=settings.layout,
            preprocessing=data.preprocessing.to_json(),
            overwrite=settings.overwrite,
            client=client,
            progress=TileLog(),
        )
    log.info("The Gram matrix of %s is in %s: %s.", source, out, describe(written))
    return vars(written) | {"gamma": data.kernel.gamma, "gram": str(out)}


def describe(written: GramRecord) -> str:
    rows, columns = written.shape
    return f"{rows:,} × {columns:,}, {written.computed:,} of {written.tiles:,} tiles computed"
