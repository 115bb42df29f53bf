"""Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pet.data.sources.formats.text import opened
from pet.data.sources.hub import class_names, named_records
from pet.data.sources.tables import Table
from pet.errors import UserError, first_line

_ROWS_AT_ONCE = 1024


def table(path: Path, name: str) -> Table:
    with _parquet(path, name) as file:
        schema, classes = file.schema_arrow, {}
        if b"huggingface" in (schema.metadata or {}):
            from datasets import Features

            classes = class_names(Features.from_arrow_schema(schema))
    return Table(name, lambda: named_records(name, _rows(path, name), classes), classes)


def _rows(path: Path, name: str) -> Iterator[dict[str, Any]]:
    import pyarrow as pa

    with _parquet(path, name) as file:
        for batch in file.iter_batches(_ROWS_AT_ONCE):
            for number, field in enumerate(batch.schema):
                if field.type == pa.float32():  # Or else 0.1 would become 0.10000000149011612.
                    shortest = batch.column(number).cast(pa.string()).cast(pa.float64())
                    batch = batch.set_column(number, field.name, shortest)
            yield from batch.to_pylist()


@contextmanager
def _parquet(path: Path, name: str) -> Iterator[Any]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with opened(path, name) as file:
        try:
            yield ParquetFile(file)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise UserError(
                f"{name} is no whole Parquet file ({first_line(error)}). Copy it again."
            ) from error
