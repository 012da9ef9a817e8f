"""What a worker does to write one partition of a Dask frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tfrecord_fs._base.errors import SchemaError, holding_warnings
from tfrecord_fs._query.arrow.pandas import from_pandas
from tfrecord_fs._query.schemas.options import types_of
from tfrecord_fs._writing.table_writer import TableWriter, TaskReceipt


@dataclass(frozen=True, repr=False)
class Job:
    """A `TableWriter` that takes pandas frames."""

    writer: TableWriter
    partitions: int
    integers: Sequence[object]  # the columns that the frame declares as integers

    def write(self, frame: pd.DataFrame, number: int) -> TaskReceipt:
        """Stage one partition's shards."""
        self._refuse_rounded(frame)
        with holding_warnings() as messages:
            table = from_pandas(frame, types_of(self.writer.schema), self.writer.is_exact)
        receipt = self.writer.write([table], number, self.partitions)
        return replace(receipt, warnings=messages + receipt.warnings)

    def _refuse_rounded(self, frame: pd.DataFrame) -> None:
        """pandas holds integers beside nulls as floats, in which the large ones have changed."""
        for name, values in frame.items():
            if name in self.integers and values.dtype == np.float64 and values.abs().max() >= 2**53:
                raise SchemaError(
                    f"column {name!r} is of integers, but a partition has it as float64, which "
                    "has rounded those from 2**53 on; read it with dtype_backend='pyarrow', or "
                    "cast it to Int64 before it gets nulls"
                )
