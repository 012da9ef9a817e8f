"""The keyword options that readers share. `_base/keywords.py` says how functions take them."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypedDict

from tfrecord_fs._base.errors import OnError
from tfrecord_fs._base.keywords import Keyword
from tfrecord_fs._storage.connect import Options, Url

if TYPE_CHECKING:
    import pyarrow as pa

    from tfrecord_fs._formats.connectors.leaves import Connector

Features: TypeAlias = "Mapping[str, Any] | Connector | Iterable[str] | Url | bool | None"
Filters: TypeAlias = Any  # SQL text, tuples, lists of tuples, an Arrow expression, or None
SchemaLike: TypeAlias = "pa.Schema | Mapping[str, Any] | None"
Text: TypeAlias = bool | Iterable[str]


class StoreOptions(TypedDict, total=False):
    """How to reach files and their indexes, whatever they hold."""

    storage_options: Annotated[Options, Keyword(None, "Arguments for the fsspec filesystem.")]
    filesystem: Annotated[Any, Keyword(None, "An fsspec or pyarrow filesystem to use instead.")]
    compression: Annotated[
        str | None,
        Keyword("infer", "By default detected from each file's content, whatever its name says."),
    ]
    index_url: Annotated[
        Url | None, Keyword(None, "The folder that `build_index` was given, if any.")
    ]
    index_storage_options: Annotated[
        Options,
        Keyword(
            None,
            "Arguments for the filesystem of `index_url`. On the source's kind of store, the "
            "default is `storage_options`.",
        ),
    ]
    data_cache: Annotated[
        str | os.PathLike[str] | None,
        Keyword(None, "A local folder in which to keep the fetched bytes, for later reads."),
    ]
    data_cache_bytes: Annotated[
        int | None,
        Keyword(None, "The most that `data_cache` may hold; by default half of the free space."),
    ]
    progress: Annotated[
        bool | None,
        Keyword(None, "Whether to show a bar. By default, on long work in a terminal or notebook."),
    ]


class FileOptions(StoreOptions, total=False):
    """The options of every function that opens TFRecord files."""

    split: Annotated[
        str | None,
        Keyword(
            None,
            'For a TensorFlow Datasets folder: a split, an expression such as `"train[:10%]"`, or '
            '`"all"`.',
        ),
    ]
    checksums: Annotated[
        bool,
        Keyword(True, "False trusts the lengths alone, for files written with wrong checksums."),
    ]


class RecordOptions(FileOptions, total=False):
    """The options of every function that reads records."""

    features: Annotated[
        Features,
        Keyword(
            None,
            "What the records hold. A mapping of `tfr.tfds` connectors describes arrays, pictures "
            "and labels, and so does the path of a features.json. True takes the source's own "
            "description, a list chooses paths in it, and False gives the stored values.",
        ),
    ]
    message: Annotated[
        Any,
        Keyword(
            None,
            "The protobuf class of records that are not Examples, from generated code or "
            "`load_message`. Its fields are the columns, and dotted names choose among them.",
        ),
    ]
    on_error: Annotated[
        OnError,
        Keyword("raise", 'At damage, `"raise"`, `"skip"` with a warning, or call a function.'),
    ]
    filters: Annotated[
        Filters,
        Keyword(
            None,
            'Which records to keep: an SQL condition such as `"label = 3"`, `(name, operator, '
            "value)` tuples as in `pandas.read_parquet`, or a `pyarrow.compute.Expression`.",
        ),
    ]


class TableShape(TypedDict, total=False):
    """The options that give a table its columns and types."""

    columns: Annotated[
        Iterable[str] | None,
        Keyword(
            None,
            "Which columns, in this order; by default all, in name order. Other features are not "
            "decoded. `__index` is a row's number, `__filename` its file and `__record` its "
            "payload.",
        ),
    ]
    schema: Annotated[
        SchemaLike,
        Keyword(
            None,
            "A whole `pyarrow.Schema`, which also chooses the columns, or a mapping from some "
            "names to their types.",
        ),
    ]
    text: Annotated[
        Text,
        Keyword(False, "The byte features to give as strings, or True for all that are UTF-8."),
    ]
    lists: Annotated[
        bool,
        Keyword(False, "Keep every feature a list, so that shapes do not depend on the rows read."),
    ]
    nested: Annotated[
        bool, Keyword(False, "Give features named `a/b` as the field `b` of a struct `a`.")
    ]


class ReaderOptions(RecordOptions, TableShape, total=False):
    """The options of every function that reads a table."""
