"""The `gram` command: a Gram store from data files."""

from kernelpipe.logs import log
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.gram_writing import write_gram
from kernelpipe.pipeline.progress import CountLog
from kernelpipe.pipeline.rows.ingest import ingest, ingest_like
from kernelpipe.pipeline.where import working
from kernelpipe.settings import Settings
from kernelpipe.storage.tiles import GRAM
from kernelpipe.storage.workspace import workspace


def gram(settings: Settings) -> Record:
    """The scaling and γ are fitted on DATA, and applied to --against too."""
    source, out = settings.path("data"), settings.path("out")
    with workspace(out, GRAM) as work, working(settings) as client:
        folder = work.path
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
        work.is_done = True
    log.info("The Gram matrix of %s is in %s: %s.", source, out, written)
    return vars(written) | {"gamma": data.kernel.gamma, "gram": str(out)}
