"""Teaches pandas to parse the names that it gives to Arrow-backed list dtypes.

A cluster's shuffle sends frames as Arrow tables that note each dtype by its name. pandas refuses
`list<item: int64>[pyarrow]`, which would fail the shuffle of any frame that has a list column.
"""

import re
from typing import Any

import pandas as pd
import pyarrow as pa
from dask.base import get_scheduler

_LIST = re.compile(r"(large_)?list<(\w+): (.+)>")


def _parse(name: str) -> pa.DataType:
    if not (found := _LIST.fullmatch(name)):
        return pa.type_for_alias(name)
    return (pa.large_list if found[1] else pa.list_)(pa.field(found[2], _parse(found[3])))


@pd.api.extensions.register_extension_dtype
class _ListNames(pd.api.extensions.ExtensionDtype):
    """Has no instances. pandas asks it last, about names that would otherwise be an error."""

    name = "tfrecord-list-names"

    @classmethod
    def construct_from_string(cls, string: str) -> Any:
        name = string.removesuffix("[pyarrow]")
        try:
            if name != string and _LIST.fullmatch(name):
                return pd.ArrowDtype(_parse(name))
        except ValueError:
            pass
        raise TypeError(f"{string!r} is not the name of a list dtype")


def teach_workers(schema: pa.Schema) -> None:
    """Have the current cluster import this. A worker may receive rows without reading any."""
    client: Any = getattr(get_scheduler(), "__self__", None)
    has_lists = any(map(pa.types.is_nested, schema.types))
    if not has_lists or not hasattr(client, "register_plugin") or client.asynchronous:
        return
    from distributed import WorkerPlugin

    class Importer(WorkerPlugin):
        name, idempotent = "tfrecord-list-dtypes", True
        imported = _ListNames  # Unpickling this imports the module.

    client.register_plugin(Importer())
