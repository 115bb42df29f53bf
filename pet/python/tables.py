"""Tables in memory, saved as Parquet files that are named by their content."""

import hashlib
from pathlib import Path
from typing import Any

from pet.errors import UserError, first_line
from pet.system.files import write_atomically


def saved_table(rows: Any, role: str, folder: Path) -> Path:
    """Save a data frame, a `datasets.Dataset` or a list of dicts, and return the file's path."""
    import pyarrow as pa
    from pyarrow import parquet

    try:
        parquet.write_table(_as_arrow(rows, role), stream := pa.BufferOutputStream())
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise UserError(
            f"The table in {role}= can't be saved ({first_line(error)}). Fix that column."
        ) from error
    content = stream.getvalue().to_pybytes()
    path = folder / f"{role}-{hashlib.sha256(content).hexdigest()[:12]}.parquet"
    try:
        write_atomically(path, content)
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}. Choose another output_dir.") from error
    return path


def _as_arrow(rows: Any, role: str) -> Any:
    import pandas as pd
    import pyarrow as pa

    if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
        rows = pd.DataFrame(rows, dtype=object)
    if isinstance(rows, pd.DataFrame):
        # An index with a name is a column of the data, and any other only numbers the rows.
        named = [name for name in rows.index.names if name is not None and name not in rows.columns]
        frame = rows.reset_index(named) if named else rows
        if repeated := [*frame.columns[frame.columns.duplicated()]]:
            raise UserError(f"The table in {role}= has two columns named {repeated[0]!r}. Rename one.")
        return pa.table({str(name): _column(values) for name, values in frame.items()})
    from datasets import Dataset

    if isinstance(rows, Dataset):
        return rows.with_format("arrow")[:].cast(rows.features.arrow_schema)
    hint = f" Give one of its splits, as in {role}=data['{role}']." if isinstance(rows, dict) else ""
    raise UserError(
        f"{role}= takes a pandas DataFrame, a datasets.Dataset, a list of dicts or a path, "
        f"and not a {type(rows).__name__}.{hint}"
    )


def _column(values: Any) -> Any:
    """Convert a column. One that mixes texts and numbers becomes text, as it would in a CSV file."""
    import pyarrow as pa

    if values.dtype == object and any(isinstance(value, str) for value in values):
        values = values.map(str, na_action="ignore")
    return pa.array(values, from_pandas=True)
