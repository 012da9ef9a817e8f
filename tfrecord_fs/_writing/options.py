"""The options that every writer of tables takes."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, Self, TypedDict, get_args

from tfrecord_fs._query.schemas.options import checked_names
from tfrecord_fs._storage.connect import Options
from tfrecord_fs._writing.appending import Mode
from tfrecord_fs._writing.indexing import IndexColumns


class WriterArguments(TypedDict, total=False):
    """The fields of `WriteOptions`, for the functions that take them as `**writing`."""

    partition_on: str | Iterable[str] | None
    mode: Mode | None
    job_id: str | None
    store_schema: bool
    overwrite: bool | None
    build_index: bool
    index_columns: IndexColumns
    compression: str | None
    level: int | None
    storage_options: Options
    filesystem: Any


@dataclass(frozen=True, repr=False)
class WriteOptions:
    """How to write a table. It shows no credentials in its `repr`."""

    partition_on: str | Iterable[str] | None = None
    mode: Mode | None = None
    job_id: str | None = None
    store_schema: bool = False
    overwrite: bool | None = None
    build_index: bool = False
    index_columns: IndexColumns = None
    compression: str | None = "infer"
    level: int | None = None
    storage_options: Options = None
    filesystem: Any = None

    @classmethod
    def of(cls, arguments: WriterArguments) -> Self:
        # Python's own message would name this class, which the user did not call.
        if unknown := arguments.keys() - {field.name for field in fields(cls)}:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        return cls(**arguments)

    @property
    def needs_folder(self) -> bool:
        return any(option is not None for option in (self.partition_on, self.mode, self.job_id))

    def checked_keys(self) -> tuple[str, ...]:
        """The partition keys. Raises `ValueError` if `mode` does not fit the other options."""
        mode, given = self.mode, self.partition_on
        keys = () if given is None else checked_names("partition_on", given)
        if mode is not None and mode not in get_args(Mode):
            raise ValueError(
                f"mode is 'append' or 'overwrite_partitions', not {mode!r}; to replace the whole "
                "folder, pass overwrite=True"
            )
        if mode and self.overwrite:
            raise ValueError(f"overwrite=True replaces every shard, so it rules out mode={mode!r}")
        if mode == "overwrite_partitions" and not keys:
            raise ValueError("mode='overwrite_partitions' needs partition_on")
        return keys
