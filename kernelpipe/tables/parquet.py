"""Parquet files."""

import pyarrow as pa
import pyarrow.parquet

from kernelpipe.errors import InputError
from kernelpipe.tables.cells import Cells


def read_parquet(name: str, content: bytes) -> Cells:
    """The file's columns, without the unnamed row index that pandas adds to them."""
    try:
        table = pyarrow.parquet.ParquetFile(
            pa.BufferReader(content), page_checksum_verification=True
        ).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name} is a damaged Parquet file ({error}). Save it again.") from error
    kept = [at for at, column in enumerate(table.column_names) if not _is_index(column)]
    table = table.select(kept)
    return Cells(
        tuple(table.column_names), table.columns, True, lambda row: f"{name}, row {row + 1:,}"
    )


def _is_index(column: str) -> bool:
    return column.startswith("__index_level_") or column == "__null_dask_index__"
