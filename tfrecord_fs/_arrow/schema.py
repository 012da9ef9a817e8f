"""Settles a table's schema from the options and from what the records have shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tfrecord_fs._arrow.hive import folder_types
from tfrecord_fs._arrow.inputs import GROUP_ROWS
from tfrecord_fs._arrow.options import SPECIAL_TYPES, TableOptions
from tfrecord_fs._config import MIB
from tfrecord_fs._errors import SchemaError
from tfrecord_fs._example.feature_types import LIST, FeatureType, Kind, nest
from tfrecord_fs._storage.store import File

_CHUNK_BYTES = 32 * MIB


class SampleError(SchemaError):
    """The sample that the types were inferred from did not show everything."""


@dataclass(frozen=True)
class ResolvedSchema:
    """All that is needed to decode any records of a source into one schema. It can be pickled."""

    options: TableOptions
    schema: pa.Schema
    types: Mapping[str, FeatureType]  # what the records that were looked at have shown
    folders: frozenset[str]  # the columns that come from folder names

    @property
    def group_rows(self) -> int:
        """How many rows to decode at once. A null takes room too, so fewer in a wide table."""
        return max(min(GROUP_ROWS, _CHUNK_BYTES // (8 * len(self.schema) + 1)), 1)


def make_plan(
    options: TableOptions,
    files: Sequence[File],
    types: Mapping[str, FeatureType],
    rows: int,
    is_sample: bool = False,
) -> ResolvedSchema:
    """The plan for files in which so many rows have shown these types."""
    folders = folder_types(files)
    if options.schema is not None:
        return ResolvedSchema(options, options.schema, types, frozenset(folders))
    known = {*types, *folders, *options.overrides}
    names = sorted(known) if options.columns is None else options.columns
    asked = options.text_names if options.columns is None else options.features or ()
    if rows and (unknown := sorted(set(asked) - known)):
        raise (SampleError if is_sample else SchemaError)(
            f"{files[0].url}: there is no feature {unknown[0]!r} in the {rows:,} records "
            f"{'sampled' if is_sample else 'read'}; infer_schema lists the features, and "
            f"schema={{{unknown[0]!r}: type}} gives a column that may be all null"
        )
    given = {**folders, **{name: SPECIAL_TYPES[name] for name in options.specials}}
    given.update(options.overrides)
    fields = [
        (name, given[name] if name in given else _inferred(name, types.get(name), options))
        for name in names
    ]
    return ResolvedSchema(options, pa.schema(fields), types, frozenset(folders))


def _inferred(name: str, found: FeatureType | None, options: TableOptions) -> pa.DataType:
    kind, depth = (found.kind, found.depth) if found else (Kind.NONE, 0)
    is_text = name in options.text_names or bool(found and found.is_text)
    if found and is_text and kind not in (Kind.NONE, Kind.BYTES):
        raise SchemaError(f"text names {name!r}, which is {found} in {found.place}, not bytes")
    if options.lists and (kind or is_text):
        depth = max(depth, LIST)
    return nest(pa.string() if is_text else kind.arrow_type, depth)
