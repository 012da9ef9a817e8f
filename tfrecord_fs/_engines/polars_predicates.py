"""Translates the parts of a Polars predicate whose exact meaning Arrow can express."""

import functools
import io
import json
import operator
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._query.filters.filters import all_of

_Compare = Callable[[Any, Any], Any]
# Each comparison, and the same with its operands swapped.
_COMPARISONS: dict[str, tuple[_Compare, _Compare]] = {
    "Eq": (operator.eq, operator.eq),
    "NotEq": (operator.ne, operator.ne),
    "Lt": (operator.lt, operator.gt),
    "LtEq": (operator.le, operator.ge),
    "Gt": (operator.gt, operator.lt),
    "GtEq": (operator.ge, operator.le),
}
_PLAIN_TYPES = (pl.Float32, pl.Float64, pl.String, pl.Binary, pl.Boolean)
_UNKNOWN = pc.scalar(pa.scalar(None, pa.bool_()))
_FAILURES = (NotImplementedError, RecursionError, pl.exceptions.PolarsError, pa.ArrowException)


def prefilter(predicate: pl.Expr, schema: pa.Schema) -> pc.Expression | None:
    """A filter that keeps every row that the predicate keeps: those conjuncts that translate."""

    def attempt(node: Any) -> pc.Expression | None:
        try:
            return _translate(node, schema)
        except _FAILURES:
            return None

    try:
        return all_of(map(attempt, _conjuncts(json.loads(predicate.meta.serialize(format="json")))))
    except _FAILURES:  # A predicate with a Python function may have no serialized form.
        return None


def _conjuncts(node: Any) -> Iterator[Any]:
    match node:
        case {"BinaryExpr": {"op": "And" | "LogicalAnd", "left": left, "right": right}}:
            yield from _conjuncts(left)
            yield from _conjuncts(right)
        case _:
            yield node


def _translate(node: Any, schema: pa.Schema) -> pc.Expression:
    translate = functools.partial(_translate, schema=schema)
    match node:
        case {"Column": name} if schema.field(name).type == pa.bool_():
            return pc.field(name) == pc.scalar(True)
        case {"BinaryExpr": {"op": "And" | "LogicalAnd", "left": left, "right": right}}:
            return translate(left) & translate(right)
        case {"BinaryExpr": {"op": "Or" | "LogicalOr", "left": left, "right": right}}:
            return translate(left) | translate(right)
        case {"BinaryExpr": {"op": op, "left": left, "right": right}} if op in _COMPARISONS:
            if "Column" in left:
                return _compare(_COMPARISONS[op][0], schema.field(left["Column"]), right)
            if "Column" in right:
                return _compare(_COMPARISONS[op][1], schema.field(right["Column"]), left)
        case {"Function": {"function": {"Boolean": "Not"}, "input": [operand]}}:
            return ~translate(operand)
        case {"Function": {"function": {"Boolean": test}, "input": [{"Column": name}, *others]}}:
            return _test(test, schema.field(name), others)
    raise NotImplementedError


def _test(test: Any, field: pa.Field, operands: list[Any]) -> pc.Expression:
    column, is_float = pc.field(field.name), pa.types.is_floating(field.type)
    match test:
        case "IsNull":
            return column.is_null()
        case "IsNotNull":
            return column.is_valid()
        case "IsNan" | "IsNotNan" if is_float:
            return column.is_nan() if test == "IsNan" else ~column.is_nan()
        case {"IsBetween": {"closed": closed}}:
            above = operator.ge if closed in ("Both", "Left") else operator.gt
            below = operator.le if closed in ("Both", "Right") else operator.lt
            return _compare(above, field, operands[0]) & _compare(below, field, operands[1])
        case {"IsIn": {"nulls_equal": False}} if not is_float:  # Arrow tells -0.0 from 0.0 there.
            lists = _literal(operands[0])
            if isinstance(lists.dtype, pl.List) and len(lists) == 1 and not lists.has_nulls():
                values = _in_type_of(field, lists[0].drop_nulls())
                return column.isin(values) | (column.is_null() & _UNKNOWN)
    raise NotImplementedError


def _compare(compare: _Compare, field: pa.Field, node: Any) -> pc.Expression:
    values = _in_type_of(field, _literal(node))
    if len(values) != 1 or values.null_count:
        raise NotImplementedError
    column = pc.field(field.name)
    result = compare(column, values[0])
    # In Polars, NaN is greater than every number.
    if pa.types.is_floating(field.type) and compare in (operator.gt, operator.ge):
        return result | column.is_nan()
    return result


def _literal(node: Any) -> pl.Series:
    match node:
        case {"Literal": {"Scalar": {"Float32": value} | {"Float64": value} as scalar}}:
            # Python parses the digits exactly. NaN and the infinities have become null in JSON.
            return pl.Series([value], dtype=pl.Float32 if "Float32" in scalar else pl.Float64)
        case {"Literal": {"Scalar": _}}:
            text = io.StringIO(json.dumps(node))
            return pl.select(pl.Expr.deserialize(text, format="json")).to_series()
    raise NotImplementedError


def _in_type_of(field: pa.Field, values: pl.Series) -> pa.Array:
    """Literals in a column's Arrow type, if Polars compares them with it without rounding."""
    dtype = pl.Series(pa.array([], field.type)).dtype
    is_exact = values.dtype == dtype or (values.dtype.is_integer() and dtype.is_integer())
    is_plain = dtype.is_integer() or dtype.is_temporal()
    if not is_exact or not (is_plain or dtype in _PLAIN_TYPES):
        raise NotImplementedError
    return values.to_arrow().cast(field.type)
