"""Translates an SQL condition into Arrow expressions, once the types of its columns are known."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._base.errors import needs_extra
from tfrecord_fs._formats.example.arrays import BINARY_TYPES, STRING_TYPES, is_bytes
from tfrecord_fs._query.filters import lists
from tfrecord_fs._query.filters.literals import Value, cast_value, typed
from tfrecord_fs._query.filters.scope import Computation, Operand, Scope, Unfit, innermost
from tfrecord_fs._query.schemas.flattening import plain_type

with needs_extra("sql"):
    import sqlglot
    from sqlglot import exp

_UNKNOWN = pc.scalar(pa.scalar(None, pa.bool_()))
_MOST_TERMS = 1000  # Arrow recurses once for each term of a chain of AND or OR.
_FEW_VALUES = 64  # A longer IN list is a hash set, and not a chain of OR.
_Compare = Callable[[pc.Expression, pc.Expression], pc.Expression]
_Side: TypeAlias = Operand | Value
_NULL = pa.scalar(None)
_COMPARISONS: dict[type, _Compare] = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
}
_CAST_PARTS = (
    *(exp.Cast, exp.Interval, exp.Neg, exp.Paren, exp.Literal, exp.Null, exp.Boolean),
    *(exp.DataType, exp.DataTypeParam, exp.Var),
)
# Patterns are matched on bytes, since a feature need not be valid UTF-8.
_WILDCARDS = {"%": ".*", "_": r"[^\x80-\xbf][\x80-\xbf]*"}


@dataclass(frozen=True)
class SqlTerm:
    """One of the terms that `AND` joins at the top of a condition. It can be pickled."""

    text: str
    number: int

    def __str__(self) -> str:
        return _conjuncts(self.text)[self.number].sql("duckdb")

    def translated(self, scope: Scope) -> pc.Expression:
        with _syntax_errors(self.text):
            return _operand(scope, _conjuncts(self.text)[self.number]).expression


def sql_terms(text: str) -> list[SqlTerm]:
    with _syntax_errors(text):
        return [SqlTerm(text, number) for number in range(len(_conjuncts(text)))]


@functools.lru_cache(maxsize=16)
def _conjuncts(text: str) -> list[exp.Expr]:
    statements = sqlglot.parse(text, read="duckdb")
    if len(statements) != 1 or statements[0] is None:
        raise ValueError("give one SQL condition, such as \"label = 3 and name like 'a%'\"")
    if sum(map(_terms_of, statements[0].walk())) > _MOST_TERMS:
        raise ValueError(f"a condition can have at most {_MOST_TERMS:,} comparisons")
    joins = (exp.And, exp.Paren)
    nodes = statements[0].dfs(prune=lambda node: not isinstance(node, joins))
    return [node for node in nodes if not isinstance(node, joins)]


@contextlib.contextmanager
def _syntax_errors(text: str) -> Iterator[None]:
    try:
        yield
    except sqlglot.ParseError as error:
        position = f" at {error.errors[0]['highlight']!r}" if error.errors else ""
        message = f"{text!r:.200} is not an SQL condition: syntax error{position}"
        raise ValueError(message) from None
    except sqlglot.TokenError:
        raise ValueError(f"{text!r:.200} is not an SQL condition: check its quotes") from None
    except UnicodeEncodeError:
        raise ValueError(f"{text!r:.200} has a name or a text that is not UTF-8") from None
    except RecursionError:
        raise ValueError("the condition is nested too deeply") from None


def _terms_of(node: exp.Expr) -> int:
    if isinstance(node, exp.In) and _value_set(node) is None:
        return len(node.expressions)
    return isinstance(node, exp.Connector)


def _side(scope: Scope, node: exp.Expr) -> _Side:
    """A literal, which has no type yet, or any other part of a condition."""
    if (value := _value(node)) is not None:
        return value
    match node:
        case exp.Paren():
            return _side(scope, node.this)
        case exp.Column() | exp.Dot() if path := _path(node):
            return scope.column(path)
        case exp.Dot() if isinstance(node.expression, exp.Identifier):
            return scope.field(_operand(scope, node.this), node.expression.name)
        case exp.Bracket() if len(node.expressions) == 1:
            return _subscript(scope, node)
        case exp.ArrayMin() | exp.ArrayMax():
            function = "min" if isinstance(node, exp.ArrayMin) else "max"
            return scope.derive(lists.extreme, [_list(scope, node.this)], function)
        case exp.Length() | exp.ArraySize() if not node.expression:
            return Operand(_length(scope, node), pa.int64())
        case exp.Anonymous() if only := _argument(node, "octet_length", "strlen"):
            return Operand(pc.binary_length(_one(scope, only)), pa.int64())
    return Operand(_condition(scope, node), pa.bool_())


def _condition(scope: Scope, node: exp.Expr) -> pc.Expression:
    def compare(function: _Compare, right: exp.Expr) -> pc.Expression:
        return _compare(scope, function, _side(scope, node.this), _side(scope, right))

    if function := _COMPARISONS.get(type(node)):
        if isinstance(right := node.expression, exp.Any):
            return _for_items(scope, lists.any_item, function, node.this, right.this)
        if items := _argument(right, "all"):
            return ~_for_items(
                scope, lists.any_item, lambda x, y: ~function(x, y), node.this, items
            )
        return compare(function, right)
    match node:
        case exp.And() | exp.Or():
            join = operator.and_ if isinstance(node, exp.And) else operator.or_
            return functools.reduce(join, (_one(scope, x) for x in node.flatten()))
        case exp.Not():
            return ~_one(scope, node.this)
        case exp.Is() if isinstance(node.expression, exp.Null | exp.Boolean):
            return _negated(node, _same(scope, node.this, node.expression))
        case exp.NullSafeEQ():
            return _same(scope, node.this, node.expression)
        case exp.NullSafeNEQ():
            return ~_same(scope, node.this, node.expression)
        case exp.Between() if not node.args.get("symmetric"):
            return compare(operator.ge, node.args["low"]) & compare(operator.le, node.args["high"])
        case exp.In() if node.expressions:
            return _is_in(scope, node)
        case exp.ArrayContains():
            return _for_items(scope, lists.has_item, operator.eq, node.expression, node.this)
        case exp.Like() | exp.ILike():
            return _like(scope, node, None)
        case exp.Escape() if isinstance(node.this, exp.Like | exp.ILike):
            return _like(scope, node.this, _text(node.expression))
        case exp.StartsWith():
            return pc.starts_with(_one(scope, node.this), _text(node.expression))
        case exp.Contains():
            return pc.match_substring(_one(scope, node.this), _text(node.expression))
        case exp.IsNan():
            return pc.is_nan(_one(scope, node.this))
    raise _unsupported(node)


def _operand(scope: Scope, node: exp.Expr) -> Operand:
    side = _side(scope, node)
    return side if isinstance(side, Operand) else _constant(typed(side, pa.null()))


def _constant(value: pa.Scalar) -> Operand:
    return Operand(pc.scalar(value) if value.is_valid else _UNKNOWN, value.type)


def _one(scope: Scope, node: exp.Expr) -> pc.Expression:
    return scope.as_value(_operand(scope, node)).expression


def _list(scope: Scope, node: exp.Expr) -> Operand:
    return scope.as_list(_operand(scope, node))


def _path(node: exp.Expr) -> tuple[str, ...]:
    """The names of `a.b.c`, or none if the node is anything else."""
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        return (outer := _path(node.this)) and (*outer, node.expression.name)
    is_name = isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier)
    return tuple(part.name for part in node.parts) if is_name else ()  # type: ignore[attr-defined]


def _argument(node: exp.Expr, *functions: str) -> exp.Expr | None:
    """The one argument of a call of these functions, which sqlglot does not know."""
    is_call = isinstance(node, exp.Anonymous) and node.name.lower() in functions
    return node.expressions[0] if is_call and len(node.expressions) == 1 else None


def _unsupported(node: exp.Expr) -> ValueError:
    hint = "`tfrecord-fs sql` runs any SQL"
    if isinstance(node, exp.Div | exp.Sub | exp.Column | exp.Dot):
        hint = f'a name such as "image/label" needs double quotes, and {hint}'
    elif isinstance(node, exp.In) and node.args.get("field"):
        hint = "write list_contains(list, value)"
    return ValueError(f"{node.sql('duckdb'):.200} is not supported in a condition; {hint}")


def _value(node: exp.Expr) -> Value | None:
    """The value of a literal, or of a cast of one such as `date '2024-01-31'`."""
    match node:
        case exp.Literal():
            try:
                return node.this if node.is_string else Decimal(node.this)
            except InvalidOperation:
                raise _unsupported(node) from None
        case exp.Neg() if isinstance(number := _value(node.this.unnest()), Decimal):
            return number.copy_negate()
        case exp.Null():
            return _NULL
        case exp.Boolean():
            return pa.scalar(node.this)
        case exp.Cast() | exp.Neg() | exp.Interval() if all(
            isinstance(part, _CAST_PARTS) for part in node.walk()
        ):
            return cast_value(node.sql("duckdb"))
    return None


def _text(node: exp.Expr) -> str:
    if not node.is_string:
        raise ValueError(f"{node.sql('duckdb'):.200} must be a string in single quotes")
    return node.name


def _negated(node: exp.Expr, condition: pc.Expression) -> pc.Expression:
    return ~condition if node.args.get("negate") else condition


def _subscript(scope: Scope, node: exp.Bracket) -> Operand:
    """`list[1]`, `map['key']` or `struct['field']`."""
    outer, key = _operand(scope, node.this), _value(node.expressions[0])
    if isinstance(key, Decimal) and abs(key) < 2**62 and key == int(key):
        key = int(key)
    if not isinstance(key, str | int):
        raise _unsupported(node)
    if pa.types.is_map(outer.type):
        return scope.derive(lists.map_value, [outer], key)
    if isinstance(key, str):
        return scope.field(outer, key)
    if is_bytes(outer.type):
        raise Unfit("it is one text and no list, so use LIKE or starts_with")
    return scope.derive(lists.element, [scope.as_list(outer)], key)


def _length(scope: Scope, node: exp.Expr) -> pc.Expression:
    operand = _operand(scope, node.this)
    if isinstance(node, exp.Length) and plain_type(operand.type) in STRING_TYPES:
        return pc.utf8_length(operand.expression.cast(pa.large_string()))
    if isinstance(node, exp.Length) and operand.type in BINARY_TYPES:
        raise Unfit("it is no list, and octet_length gives the number of its bytes")
    return pc.list_value_length(scope.as_list(operand).expression)


def _for_items(
    scope: Scope, gather: Callable[..., pa.Array], compare: _Compare, left: exp.Expr, of: exp.Expr
) -> pc.Expression:
    """Compare a value with each item of a list, and gather the results of each row."""
    items, side, inner = _list(scope, of), _side(scope, left), scope.for_items()
    item = Operand(pc.field(lists.ITEM), innermost(pa.field("", items.type)).type, items.numbers)
    if isinstance(side, Operand):
        other = scope.as_value(side)
        side = replace(other, expression=pc.field(lists.OTHER), path=())
    else:
        other = _constant(_NULL if _is_null(side) else pa.scalar(True))
    condition = Computation(_compare(inner, compare, side, item), inner.derived)
    return scope.derive(gather, [items, other], condition).expression


def _is_null(side: _Side) -> bool:
    return isinstance(side, pa.Scalar) and not side.is_valid


def _compare(scope: Scope, compare: _Compare, left: _Side, right: _Side) -> pc.Expression:
    if _is_null(left) or _is_null(right):
        return _UNKNOWN
    if isinstance(left, Decimal) and isinstance(right, Decimal):
        return pc.scalar(compare(left, right))
    if not isinstance(left, Operand) and not isinstance(right, Operand):
        if isinstance(right, pa.Scalar):
            right = _constant(right)
        else:
            left = _constant(typed(left, pa.null()))
    left, right = (scope.as_value(x) if isinstance(x, Operand) else x for x in (left, right))
    first, second = _beside(scope, left, right), _beside(scope, right, left)
    return compare(_as_float(first, second), _as_float(second, first))


def _beside(scope: Scope, side: _Side, other: _Side) -> Operand:
    """One side of a comparison, in a type that suits the other."""
    if not isinstance(side, Operand):
        assert isinstance(other, Operand)
        return _constant(_literal(scope.as_number(other), side))
    # An enum beside a column of text is compared by its names.
    is_text = isinstance(other, Operand) and not other.numbers and is_bytes(other.type)
    return side if is_text else scope.as_number(side)


def _literal(column: Operand, value: Value) -> pa.Scalar:
    if isinstance(value, str) and column.numbers and not column.is_list:
        value = Decimal(column.number_of(value))
    elif isinstance(value, pa.BooleanScalar):
        value = Decimal(value.as_py())
    return typed(value, plain_type(column.type))


def _as_float(side: Operand, other: Operand) -> pc.Expression:
    """An integer beside a float is rounded to that type, as in DuckDB. Arrow would refuse."""
    if pa.types.is_integer(side.type) and other.type in (pa.float32(), pa.float64()):
        return side.expression.cast(other.type, safe=False)
    return side.expression


def _same(scope: Scope, left: exp.Expr, right: exp.Expr) -> pc.Expression:
    """`IS NOT DISTINCT FROM`, which is never unknown."""
    if isinstance(right, exp.Null):
        return _operand(scope, left).expression.is_null()
    equal = _compare(scope, operator.eq, _side(scope, left), _side(scope, right))
    return pc.coalesce(equal, _one(scope, left).is_null() & _one(scope, right).is_null())


def _value_set(node: exp.In) -> Sequence[Value] | None:
    """The values of a long list of numbers and strings, without its nulls."""
    values = [_value(item) for item in node.expressions if not isinstance(item, exp.Null)]
    is_set = len(values) > _FEW_VALUES and all(isinstance(x, Decimal | str) for x in values)
    return values if is_set else None


def _is_in(scope: Scope, node: exp.In) -> pc.Expression:
    if (values := _value_set(node)) is None:
        left = _side(scope, node.this)
        terms = (_compare(scope, operator.eq, left, _side(scope, x)) for x in node.expressions)
        return functools.reduce(operator.or_, terms)
    operand = scope.as_number(scope.as_value(_operand(scope, node.this)))
    column, data_type = operand.expression, plain_type(operand.type)
    if pa.types.is_null(data_type):
        return _UNKNOWN
    literals = [_literal(operand, value) for value in values]
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type):
        wide = typed(Decimal(0), data_type).type
        if any(is_bytes(x.type) for x in literals):
            raise Unfit("the list has a text that is no number")
        # A number that has kept another type is one that the column cannot hold.
        found = column.isin(pa.array([x for x in literals if x.type == wide], wide))
        if any(x.as_py() == 0 for x in literals):  # A hash set tells -0.0 from 0.
            found |= column == pa.scalar(0).cast(wide)
    else:
        if not all(isinstance(x, str) for x in values) and not pa.types.is_decimal(data_type):
            raise Unfit("the list has a number, so put its values in single quotes")
        found = column.isin([x.as_py() for x in literals])
    has_null = len(values) < len(node.expressions)
    return found | (_UNKNOWN if has_null else column.is_null() & _UNKNOWN)


def _like(scope: Scope, node: exp.Like | exp.ILike, escape: str | None) -> pc.Expression:
    if escape is not None and len(escape) != 1:
        raise ValueError(f"ESCAPE takes one character, not {escape!r}")
    parts, characters = [], iter(_text(node.expression))
    for character in characters:
        if character == escape:
            if not (character := next(characters, "")):
                raise ValueError("a LIKE pattern cannot end with its escape character")
        elif character in _WILDCARDS:
            parts.append(_WILDCARDS[character])
            continue
        cases = [character.lower(), character.upper()] if isinstance(node, exp.ILike) else []
        forms = dict.fromkeys(x for x in [character, *cases] if len(x) == 1)
        encoded = (form.encode(errors="surrogateescape") for form in forms)
        parts.append(f"(?:{'|'.join(map(_byte_pattern, encoded))})")
    data = _one(scope, node.this).cast(pa.large_binary())
    return _negated(node, pc.match_substring_regex(data, f"(?s)^{''.join(parts)}$"))


def _byte_pattern(data: bytes) -> str:
    return "".join(chr(byte) if bytes([byte]).isalnum() else rf"\x{byte:02x}" for byte in data)
