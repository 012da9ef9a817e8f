"""Decides from folder names and stored bounds which files a filter needs to look at."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._formats.example.casting import CAST_ERRORS
from tfrecord_fs._query.filters.filters import TypedFilter, all_of
from tfrecord_fs._query.schemas.hive import folder_values
from tfrecord_fs._query.schemas.options import SPECIAL_TYPES
from tfrecord_fs._query.stored_columns.bounds import guarantee_of
from tfrecord_fs._query.stored_columns.facts import ColumnFacts
from tfrecord_fs._storage.store import File


def file_verdicts(
    typed: TypedFilter, files: Sequence[File], stored: Mapping[File, ColumnFacts]
) -> dict[File, bool]:
    """True for each file whose records all match, and False for each in which none does."""
    guarantees = [
        guarantee(typed, file, facts, facts.bounds if facts else {})
        for file, facts in zip(files, map(stored.get, files), strict=True)
    ]
    verdicts = zip(files, typed.verdicts(guarantees), strict=True)
    return {file: verdict for file, verdict in verdicts if verdict is not None}


def guarantee(
    typed: TypedFilter, file: File, facts: ColumnFacts | None, bounds: Mapping[str, Any]
) -> pc.Expression | None:
    """What is known of the filter's columns in a file, or in the row group with these bounds."""
    folders = folder_values(file)

    def of_column(field: pa.Field) -> pc.Expression | None:
        name = field.name
        # A record may hold the feature where its folder gives no value.
        if name in typed.schema.folders and (text := folders.get(name)) is not None:
            return _equal_to(field, text)
        if facts is None or name in SPECIAL_TYPES or name in typed.schema.options.assembled:
            return None
        if name in typed.schema.options.added_names:
            return None
        if (described := typed.schema.options.described.get(name)) and not described.is_plain:
            return None  # The bounds are those of its stored values.
        if name not in facts.kinds:  # The facts of messages list only the stored leaves.
            return None if facts.message else pc.field(name).is_null()
        # Arrow rounds a set's values to these types to filter rows, but not to compare bounds.
        is_rounded = pa.types.is_floating(field.type) or pa.types.is_date(field.type)
        if is_rounded and name in typed.filter.names_in_set_lookups:
            return None
        return guarantee_of(field, facts.kinds[name][0], bounds)

    return all_of(map(of_column, typed.schema.schema))


def _equal_to(field: pa.Field, text: str) -> pc.Expression | None:
    try:
        return pc.field(field.name) == pa.scalar(text).cast(field.type)
    except CAST_ERRORS:  # Reading the file gives the error that names it.
        return None
