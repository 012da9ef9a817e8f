"""The functions of whole columns that filters need and Arrow's expressions lack.

Each takes arrays of one length and gives another. Nulls are treated as in DuckDB.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import acero

from tfrecord_fs._formats.example.arrays import (
    Flags,
    Offsets,
    arrow_of,
    is_list,
    lists_of,
    numpy_of,
    offsets_of,
    split_lists,
    split_values,
    unwrap,
    valid_flags,
)

ITEM, OTHER = "item", "other"  # the columns of the condition that `any_item` takes


def evaluate(table: pa.Table, expression: pc.Expression) -> pa.Array:
    steps = [
        acero.Declaration("table_source", acero.TableSourceNodeOptions(table)),
        acero.Declaration("project", acero.ProjectNodeOptions([expression])),
    ]
    column = acero.Declaration.from_sequence(steps).to_table(use_threads=False).column(0)
    if column.num_chunks > 1:
        return pa.concat_arrays(column.chunks)
    return column.chunk(0) if column.num_chunks else pa.nulls(0, column.type)


def converted(values: pa.Array, data_type: pa.DataType) -> pa.Array:
    return unwrap(values).cast(data_type, safe=False)


def enum_numbers(names: pa.Array, numbers: tuple[tuple[str, int], ...]) -> pa.Array:
    """The number of each name. An unknown number has its digits as its name."""
    encoded, known = unwrap(names).dictionary_encode(), dict(numbers)
    found = [known[x] if x in known else int(x) for x in encoded.dictionary.to_pylist()]
    return pa.array(found, pa.int64()).take(encoded.indices)


def as_lists(values: pa.Array) -> pa.Array:
    """Plain lists. A tensor gives its flat values, a map its values, and a value a list of one."""
    values = unwrap(values)
    if pa.types.is_map(values.type):
        entries = pa.list_(pa.struct([values.type.key_field, values.type.item_field]))
        return field_of(values.cast(entries), values.type.item_field.name)
    return values if is_list(values.type) else lists_of(*split_values(values), valid_flags(values))


def field_of(values: pa.Array, name: str) -> pa.Array:
    """A field of structs, inside the lists that are around them."""
    if pa.types.is_struct((values := unwrap(values)).type):
        return pc.struct_field(values, [values.type.get_field_index(name)])
    offsets, items = split_lists(as_lists(values))
    return lists_of(offsets, field_of(items, name), valid_flags(values))


def values_at(column: pa.Array, path: Sequence[str]) -> tuple[Offsets, pa.Array]:
    """Each row's values of a field at any depth, without the lists that are around them."""
    return _leaves(functools.reduce(field_of, path, column))


def named_column(batch: pa.RecordBatch, name: str) -> pa.Array:
    """A column, or the field of one that a dotted name gives."""
    top, *path = [name] if name in batch.schema.names else name.split(".")
    return functools.reduce(field_of, path, batch[top])


def only_value(lists: pa.Array) -> pa.Array:
    """The one value of each list, and null for an empty one."""
    offsets, values = _leaves(lists)
    if (most := np.diff(offsets).max(initial=0)) > 1:
        raise ValueError(f"a record has {most:,} values, so use list_contains, ANY or [1]")
    return values.take(arrow_of(offsets[:-1], np.diff(offsets) > 0))


def element(lists: pa.Array, position: int) -> pa.Array:
    """The item at a position that counts from 1, or from the end if it is negative."""
    offsets, values = split_lists(lists)
    places = offsets[:-1] + position - 1 if position >= 0 else offsets[1:] + position
    return unwrap(values).take(arrow_of(places, (offsets[:-1] <= places) & (places < offsets[1:])))


def map_value(maps: pa.Array, key: str | int) -> pa.Array:
    return pc.map_lookup(maps, pa.scalar(key).cast(maps.type.key_type), "last")


def extreme(lists: pa.Array, function: str) -> pa.Array:
    """The `"min"` or `"max"` of each row's values. NaN counts only where there is nothing else."""
    offsets, values = _leaves(lists)
    if pa.types.is_float16(data_type := values.type):
        values = values.cast(pa.float32())
    is_float = pa.types.is_floating(values.type)
    table = pa.table({"row": arrow_of(_rows(offsets)), ITEM: values})
    numbers = table.filter(pc.invert(pc.is_nan(values))) if is_float else table
    found = numbers.group_by("row", use_threads=False).aggregate([(ITEM, function)])
    places = pc.index_in(arrow_of(np.arange(len(lists))), found["row"].combine_chunks())
    result = found[f"{ITEM}_{function}"].combine_chunks().take(places)
    if is_float and len(numbers) < len(table):
        has_nan = arrow_of(_any(offsets, pc.is_nan(values).fill_null(False)))
        nan, null = (pa.scalar(x, values.type) for x in (np.nan, None))
        result = pc.coalesce(result, pc.if_else(has_nan, nan, null))
    return result.cast(data_type)


def has_item(lists: pa.Array, others: pa.Array, equals: Callable[[pa.Table], pa.Array]) -> pa.Array:
    """DuckDB's `list_contains`, which passes over null items."""
    found = any_item(lists, others, equals).fill_null(False)
    is_known = numpy_of(others.is_valid()) | (np.diff(_leaves(lists)[0]) == 0)
    return arrow_of(numpy_of(found), numpy_of(lists.is_valid()) & is_known)


def any_item(
    lists: pa.Array, others: pa.Array, condition: Callable[[pa.Table], pa.Array]
) -> pa.Array:
    """SQL's `ANY`: true if an item satisfies the condition, and else unknown if one might."""
    offsets, values = _leaves(lists)
    results = condition(pa.table({ITEM: values, OTHER: others.take(arrow_of(_rows(offsets)))}))
    found = _any(offsets, results.fill_null(False))
    return arrow_of(found, found | ~_any(offsets, results.is_null()))


def _any(offsets: Offsets, flags: pa.Array) -> Flags:
    return np.diff(offsets_of(numpy_of(flags))[offsets]) > 0


def _rows(offsets: Offsets) -> Offsets:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def _leaves(lists: pa.Array) -> tuple[Offsets, pa.Array]:
    """Each row's values, however deep its lists are nested."""
    offsets, values = split_lists(as_lists(lists))
    if is_list((values := unwrap(values)).type) or pa.types.is_map(values.type):
        inner, values = _leaves(values)
        offsets = inner[offsets]
    return offsets, values
