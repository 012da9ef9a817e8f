"""Translates an SQL condition, as `--where` takes it, into an Arrow expression."""

import functools
import operator
import re
from collections.abc import Callable, Sequence
from decimal import Decimal, InvalidOperation

import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._query.filters.literals import Value, untyped

try:
    import sqlglot
    from sqlglot import exp
except ImportError as error:
    raise ImportError("an SQL condition needs sqlglot: pip install 'tfrecord-fs[sql]'") from error

_UNKNOWN = pc.scalar(pa.scalar(None, pa.bool_()))
_MOST_TERMS = 1000  # Arrow recurses once for each term of a chain of AND or OR.
_FEW_VALUES = 64  # A longer IN list is a hash set, and not a chain of OR.
_Compare = Callable[[pc.Expression, pc.Expression], pc.Expression]
_COMPARISONS: dict[type, _Compare] = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
}
# Patterns are matched on bytes, since a feature need not be valid UTF-8.
_WILDCARDS = {"%": ".*", "_": r"[^\x80-\xbf][\x80-\xbf]*"}


def parse_where(text: str) -> pc.Expression:
    """The filter that keeps the rows for which an SQL condition is true.

    Names keep their case. As in SQL, a comparison with null is unknown, and a literal takes the
    type of the column that it is compared with.

    Raises:
        ValueError: The text is not one condition, or uses something that has no translation.
    """
    try:
        statements = sqlglot.parse(text, read="duckdb")
        if len(statements) != 1 or statements[0] is None:
            raise ValueError("give one SQL condition, such as \"label = 3 and name like 'a%'\"")
        if sum(map(_terms_of, statements[0].walk())) > _MOST_TERMS:
            raise ValueError(f"a condition can have at most {_MOST_TERMS:,} comparisons")
        return _translate(statements[0])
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


def _translate(node: exp.Expr) -> pc.Expression:
    if (value := _value(node)) is not None:
        return untyped(value)
    if compare := _COMPARISONS.get(type(node)):
        return _compare(compare, node.this, node.expression)
    match node:
        case exp.Paren():
            return _translate(node.this)
        case exp.Column() if isinstance(node.this, exp.Identifier) and not node.table:
            return pc.field(node.name)
        case exp.Boolean():
            return pc.scalar(node.this)
        case exp.Null():
            return _UNKNOWN
        case exp.And() | exp.Or():
            join = operator.and_ if isinstance(node, exp.And) else operator.or_
            return functools.reduce(join, map(_translate, node.flatten()))
        case exp.Not():
            return ~_translate(node.this)
        case exp.Is() if isinstance(node.expression, exp.Null | exp.Boolean):
            return _negated(node, _same(node.this, node.expression))
        case exp.NullSafeEQ():
            return _same(node.this, node.expression)
        case exp.NullSafeNEQ():
            return ~_same(node.this, node.expression)
        case exp.Between() if not node.args.get("symmetric"):
            above = _compare(operator.ge, node.this, node.args["low"])
            return above & _compare(operator.le, node.this, node.args["high"])
        case exp.In() if node.expressions:
            return _is_in(node)
        case exp.Like() | exp.ILike():
            return _like(node, None)
        case exp.Escape() if isinstance(node.this, exp.Like | exp.ILike):
            return _like(node.this, _text(node.expression))
        case exp.StartsWith():
            return pc.starts_with(_translate(node.this), _text(node.expression))
        case exp.Contains():
            return pc.match_substring(_translate(node.this), _text(node.expression))
        case exp.IsNan():
            return pc.is_nan(_translate(node.this))
        case exp.Length() | exp.ArraySize() if not node.expression:
            return pc.list_value_length(_translate(node.this))
    raise _unsupported(node)


def _unsupported(node: exp.Expr) -> ValueError:
    hint = "`tfrecord-fs sql` runs any SQL"
    if isinstance(node, exp.Div | exp.Sub | exp.Column | exp.Dot):
        hint = f'a name such as "image/label" needs double quotes, and {hint}'
    return ValueError(f"{node.sql('duckdb'):.200} is not supported in a condition; {hint}")


def _value(node: exp.Expr) -> Value | None:
    """The value of a number, a string or a typed string such as `date '2024-01-31'`."""
    match node:
        case exp.Literal():
            try:
                return node.this if node.is_string else Decimal(node.this)
            except InvalidOperation:
                raise _unsupported(node) from None
        case exp.Neg() if isinstance(number := _value(node.this.unnest()), Decimal):
            return number.copy_negate()
        case exp.Cast() if node.this.is_string and node.to.is_type("varbinary", "blob"):
            escape, data = rb"\\x([0-9a-fA-F]{2})", node.name.encode(errors="surrogateescape")
            return re.sub(escape, lambda found: bytes([int(found[1], 16)]), data)
        case exp.Cast() if node.this.is_string and node.to.is_type(
            "date", "timestamp", "timestampntz", "timestamptz"
        ):
            return node.name
    return None


def _text(node: exp.Expr) -> str:
    if not node.is_string:
        raise ValueError(f"{node.sql('duckdb'):.200} must be a string in single quotes")
    return node.name


def _negated(node: exp.Expr, condition: pc.Expression) -> pc.Expression:
    return ~condition if node.args.get("negate") else condition


def _compare(compare: _Compare, left: exp.Expr, right: exp.Expr) -> pc.Expression:
    sides = left.unnest(), right.unnest()
    if any(isinstance(side, exp.Null) for side in sides):
        # Both sides are still mentioned, so that a misspelled name is an error.
        return (_translate(left).is_null() == _translate(right).is_null()) == _UNKNOWN
    first, second = map(_value, sides)
    if isinstance(first, Decimal) and isinstance(second, Decimal):
        return pc.scalar(compare(first, second))
    return compare(*map(_translate, sides))


def _same(left: exp.Expr, right: exp.Expr) -> pc.Expression:
    """`IS NOT DISTINCT FROM`, which is never unknown."""
    if isinstance(right, exp.Null):
        return _translate(left).is_null()
    both_null = _translate(left).is_null() & _translate(right).is_null()
    return pc.coalesce(_compare(operator.eq, left, right), both_null)


def _value_set(node: exp.In) -> Sequence[int | str] | None:
    """The values of a long list of only integers or only strings, without its nulls."""
    values = [_value(item) for item in node.expressions if not isinstance(item, exp.Null)]
    if len(values) <= _FEW_VALUES:
        return None
    if len(texts := [x for x in values if isinstance(x, str)]) == len(values):
        return texts
    numbers = (x for x in values if isinstance(x, Decimal) and -(2**63) <= x < 2**63)
    integers = [int(x) for x in numbers if x == int(x)]
    return integers if len(integers) == len(values) else None


def _is_in(node: exp.In) -> pc.Expression:
    if (values := _value_set(node)) is None:
        terms = (_compare(operator.eq, node.this, item) for item in node.expressions)
        return functools.reduce(operator.or_, terms)
    column, has_null = _translate(node.this), len(values) < len(node.expressions)
    found = column.isin(values)
    if 0 in values:  # A hash set tells -0.0 from 0.
        found |= column == 0
    return found | (_UNKNOWN if has_null else column.is_null() & _UNKNOWN)


def _like(node: exp.Like | exp.ILike, escape: str | None) -> pc.Expression:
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
    data = _translate(node.this).cast(pa.large_binary())
    return _negated(node, pc.match_substring_regex(data, f"(?s)^{''.join(parts)}$"))


def _byte_pattern(data: bytes) -> str:
    return "".join(chr(byte) if bytes([byte]).isalnum() else rf"\x{byte:02x}" for byte in data)
