"""Rows from parquet and Arrow files and from the `datasets` library, as a stream."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from verl_arena.data.table import Placed, Table
from verl_arena.errors import explained

_BATCH = 1024
_FILE_MARK = b"ARROW1"


def read_parquet(path: Path) -> Table:
    import pyarrow.parquet

    with explained(f"Cannot read {path} as parquet"):
        file = pyarrow.parquet.ParquetFile(path)
    return _table(str(path), file.schema_arrow.names, file.iter_batches(_BATCH), file.metadata.num_rows)


def read_arrow(path: Path) -> Table:
    """Read Arrow's stream format, which `datasets` writes, or its file format, which is also called Feather."""
    import pyarrow.ipc

    with explained(f"Cannot read {path} as an Arrow file"):
        source = pyarrow.memory_map(str(path))
        is_stream = source.read_at(len(_FILE_MARK), 0) != _FILE_MARK
        data = (pyarrow.ipc.open_stream if is_stream else pyarrow.ipc.open_file)(source).read_all()
    return _table(str(path), data.column_names, data.to_batches(_BATCH), data.num_rows)


def table_of(name: str, dataset: Any) -> Table:
    """Return the rows of a `datasets.Dataset`."""
    return _table(name, dataset.column_names, dataset.with_format("arrow").iter(_BATCH), len(dataset))


def _table(name: str, columns: list[str], batches: Iterable[Any], length: int) -> Table:
    def placed() -> Iterator[Placed]:
        rows = (row for batch in batches for row in _with_decimals_as_written(batch).to_pylist())
        with explained(f"Cannot read {name}"):
            for number, row in enumerate(rows, 1):
                yield f"row {number}", row

    return Table(name, columns, placed(), length=length)


def _with_decimals_as_written(batch: Any) -> Any:
    """A float32 of 1234.56 would come out as 1234.56005859375. Its shortest text is what was stored."""
    import pyarrow

    def replaced(kind: Any, other: Any) -> Any:
        if pyarrow.types.is_struct(kind):
            return pyarrow.struct([field.with_type(replaced(field.type, other)) for field in kind])
        if (
            isinstance(kind, pyarrow.ListType | pyarrow.LargeListType)
            and replaced(kind.value_type, other) != kind.value_type
        ):
            return pyarrow.large_list(replaced(kind.value_type, other))
        return other if pyarrow.types.is_float32(kind) else kind

    for place, field in enumerate(batch.schema):
        as_text = replaced(field.type, pyarrow.string())
        if as_text != field.type:
            column = batch.column(place).cast(as_text).cast(replaced(field.type, pyarrow.float64()))
            batch = batch.set_column(place, field.name, column)
    return batch
