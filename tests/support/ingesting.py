"""Reading a file as the commands do, for tests that look at the rows."""

from pathlib import Path

from scipy import sparse

from kernelpipe.pipeline.rows.ingest import ingest, ingest_like
from kernelpipe.settings import Settings


def read(path, client=None, *, hold_out=False, **options):
    options = {"scale": "none"} | options
    labelled = not options.get("no_target")
    folder = Path(path).with_name("work")
    settings = Settings(data=path, **options)
    return ingest(settings, folder, client, hold_out=hold_out, labelled=labelled)


def read_like(path, trained, **options):
    settings = Settings(data=path, **options)
    return ingest_like(path, trained.preprocessing, settings, path.with_name("work"), None)


def dense(data):
    rows = data.rows.whole()
    return rows.toarray() if sparse.issparse(rows) else rows
