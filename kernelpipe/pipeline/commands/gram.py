"""A Gram store from data files."""

import logging
from typing import Any

from kernelpipe.pipeline.gram import GramRecord, inputs_folder, write_gram
from kernelpipe.pipeline.progress import CountLog
from kernelpipe.pipeline.rows.ingest import ingest, ingest_like
from kernelpipe.pipeline.where import working
from kernelpipe.settings import Settings

log = logging.getLogger("kernelpipe")


def gram(settings: Settings) -> dict[str, Any]:
    """The `gram` command. The scaling and γ come from DATA, and serve --against too."""
    source, out = settings.path("data"), settings.path("out")
    with inputs_folder(out) as folder, working(settings) as client:
        data, columns = ingest(settings, folder, client, labelled=False), None
        if settings.against is not None:
            columns = ingest_like(
                settings.against, data.preprocessing, settings, folder, client
            ).rows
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
            progress=CountLog("tiles written"),
        )
    log.info("The Gram matrix of %s is in %s: %s.", source, out, describe(written))
    return vars(written) | {"gamma": data.kernel.gamma, "gram": str(out)}


def describe(written: GramRecord) -> str:
    rows, columns = written.shape
    return f"{rows:,} × {columns:,}, {written.computed:,} of {written.tiles:,} tiles computed"
