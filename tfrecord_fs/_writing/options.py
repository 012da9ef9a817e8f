"""The options that every writer of tables takes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, get_args

from tfrecord_fs._base.keywords import Keyword
from tfrecord_fs._query.schemas.options import checked_names
from tfrecord_fs._storage.connect import Options
from tfrecord_fs._writing.appending import Mode
from tfrecord_fs._writing.indexing import IndexColumns
from tfrecord_fs._writing.keywords import OutputOptions, ShardOptions


class TargetOptions(ShardOptions, total=False):
    """What to write at a target. `_base/keywords.py` says how functions take these."""

    partition_on: Annotated[
        str | Iterable[str] | None,
        Keyword(None, "Columns that become `key=value` folders, and are left out of the records."),
    ]
    mode: Annotated[
        Mode | Literal["overwrite"] | None,
        Keyword(
            None,
            '`"append"` adds to the folder\'s shards, and `"overwrite_partitions"` replaces only '
            'the partitions that get rows. Several such jobs may run at once. `"overwrite"` '
            "replaces the whole folder.",
        ),
    ]
    job_id: Annotated[
        str | None,
        Keyword(None, "A name for this write. If the folder has committed it, nothing is written."),
    ]
    store_schema: Annotated[
        bool | None,
        Keyword(
            None,
            "Keep the Arrow schema, so that table readers give back exactly this table. A float64 "
            "is then stored as decimal text. By default, an append or a copy keeps it.",
        ),
    ]
    overwrite: Annotated[
        bool | None,
        Keyword(
            None,
            "True replaces the shards under this name, whatever their number. They stay until the "
            "new ones are written, so they can be the input. By default only a single file is "
            "replaced, and with False nothing is.",
        ),
    ]


class WriterArguments(TargetOptions, OutputOptions, total=False):
    """The options of every function that writes a table."""

    message: Annotated[
        Any,
        Keyword(
            None, "A protobuf class to write instead of Examples. Each column is a field of it."
        ),
    ]


@dataclass(frozen=True, repr=False)
class WriteOptions:
    """How to write a table. It shows no credentials in its `repr`."""

    partition_on: str | Iterable[str] | None = None
    mode: Mode | None = None
    job_id: str | None = None
    store_schema: bool | None = None
    overwrite: bool | None = None
    build_index: bool = False
    index_columns: IndexColumns = None
    index_parts: bool = False
    compression: str | None = "infer"
    level: int | None = None
    storage_options: Options = None
    filesystem: Any = None
    message: Any = None
    is_folder: bool = False  # whether the target is a folder even if no other option says so

    @classmethod
    def of(cls, arguments: WriterArguments) -> Self:
        given: dict[str, Any] = dict(arguments)
        if given.get("mode") == "overwrite":
            if given.get("overwrite") is False:
                raise ValueError("mode='overwrite' rules out overwrite=False")
            given |= {"mode": None, "overwrite": True, "is_folder": True}
        return cls(**given)

    @property
    def needs_folder(self) -> bool:
        options = self.partition_on, self.mode, self.job_id
        return self.is_folder or any(option is not None for option in options)

    def checked_keys(self) -> tuple[str, ...]:
        """The partition keys. Raises `ValueError` if `mode` does not fit the other options."""
        mode, given = self.mode, self.partition_on
        keys = () if given is None else checked_names("partition_on", given)
        if mode is not None and mode not in get_args(Mode):
            raise ValueError(
                f"mode is 'append', 'overwrite_partitions' or 'overwrite', not {mode!r}"
            )
        if mode and self.overwrite:
            raise ValueError(f"overwrite=True replaces every shard, so it rules out mode={mode!r}")
        if mode == "overwrite_partitions" and not keys:
            raise ValueError("mode='overwrite_partitions' needs partition_on")
        return keys
