"""Looks inside a `pyarrow.compute.Expression`, which has no public accessors.

An expression pickles as an Arrow file whose schema metadata lists its tree in prefix order.
"""

import ctypes
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._query.filters.scope import Operand, Path, Scope

_Node = tuple[bytes, bytes]
_AND = (b"call", b"and_kleene")
_COMPARISONS = (b"equal", b"not_equal", b"less", b"less_equal", b"greater", b"greater_equal")
_METADATA_OFFSET = 2 * ctypes.sizeof(ctypes.c_void_p)  # in the C data interface's ArrowSchema


@dataclass
class _Tree:
    """A call with its arguments and options, a literal, or a reference with its names."""

    key: bytes
    value: bytes
    children: list["_Tree"] = field(default_factory=list)

    @classmethod
    def of(cls, nodes: list[_Node]) -> "_Tree":
        opened, rest = [cls(b"", b"")], iter(nodes)
        for key, value in rest:
            if key == b"end":
                opened.pop()
                continue
            opened[-1].children.append(tree := cls(key, value))
            if key == b"call":
                opened.append(tree)
            elif key == b"nested_field_ref":
                tree.children = [cls(*next(rest)) for _ in range(int(value))]
        return opened[0].children[0]

    @property
    def path(self) -> Path:
        """The names of a reference, or none."""
        if not self.key.endswith(b"field_ref"):
            return ()
        return tuple(name.value.decode() for name in self.children or [self])

    def walk(self) -> Iterator[tuple["_Tree", bool]]:
        """Each part as it opens, and each call again as it closes. A long chain cannot recurse."""
        waiting = [(self, False)]
        while waiting:
            tree, closes = waiting.pop()
            yield tree, closes
            if tree.key == b"call" and not closes:
                waiting += [(tree, True), *((child, False) for child in reversed(tree.children))]

    def nodes(self) -> Iterator[_Node]:
        for tree, closes in self.walk():
            yield b"end" if closes else tree.key, tree.value
            if tree.key == b"nested_field_ref":
                yield from ((name.key, name.value) for name in tree.children)


def function_names(expression: pc.Expression) -> set[str]:
    nodes = _nodes(_serialized(expression).schema)
    return {value.decode() for key, value in nodes if key == b"call"}


def has_nan_literal(expression: pc.Expression) -> bool:
    floats = (x for x in _serialized(expression).columns if pa.types.is_floating(x.type))
    return any(pc.is_nan(literal).true_count for literal in floats)


def serialized_size(expression: pc.Expression) -> int:
    return len(expression.__reduce__()[1][0])


def conjuncts(expression: pc.Expression) -> list[pc.Expression]:
    """The terms that `&` joins at the top of an expression. A row must satisfy each."""
    batch = _serialized(expression)
    terms, waiting = [], [_Tree.of(_nodes(batch.schema))]
    while waiting:
        if ((tree := waiting.pop()).key, tree.value) == _AND:
            waiting += reversed(tree.children)
        else:
            terms.append(_deserialized(batch, list(tree.nodes())))
    return terms


def fitted_expression(expression: pc.Expression, scope: Scope) -> pc.Expression:
    """The expression with tensors as lists, and with names and bools as the numbers they mean."""
    batch = _serialized(expression)
    literals = batch.columns
    root = _Tree(b"call", b"", [_Tree.of(_nodes(batch.schema))])
    for call in [tree for tree, closes in root.walk() if closes]:
        constants = [int(x.value) for x in call.children if x.key in (b"literal", b"options")]
        for place, argument in enumerate(call.children):
            if not argument.path:
                continue
            operand = scope.column(argument.path)
            if call.value.startswith(b"list_") and not place:
                operand = scope.as_list(operand)
            elif call.value in (*_COMPARISONS, b"is_in"):
                operand = scope.as_value(operand)
                for n in constants:
                    operand, literals[n] = _comparable(scope, operand, literals[n])
            if not (len(argument.path) == 1 and operand.path == argument.path):
                call.children[place] = _Tree.of(_nodes(_serialized(operand.expression).schema))
    batch = pa.record_batch(literals, [""] * len(literals)) if literals else batch
    return _deserialized(batch, list(root.children[0].nodes()))


def _comparable(scope: Scope, operand: Operand, values: pa.Array) -> tuple[Operand, pa.Array]:
    """A column and a literal, or the options of `is_in`, in types that can be compared."""
    if pa.types.is_struct(values.type) and values.type.names[:1] == ["value_set"]:
        sets, *others = values.flatten()
        operand, items = _comparable(scope, operand, sets.flatten())
        sets = pa.ListArray.from_arrays([0, len(items)], items)
        return operand, pa.StructArray.from_arrays([sets, *others], [x.name for x in values.type])
    if operand.is_list:
        return operand, values
    if operand.numbers and pa.types.is_string(values.type):
        names = values.to_pylist()
        values = pa.array([x if x is None else operand.number_of(x) for x in names], pa.int64())
    elif pa.types.is_boolean(values.type) and pa.types.is_integer(operand.type):
        values = values.cast(operand.type)
    is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    return scope.as_number(operand) if is_number else operand, values


def _deserialized(batch: pa.RecordBatch, nodes: list[_Node]) -> pc.Expression:
    schema = batch.schema.with_metadata(pa.KeyValueMetadata(nodes))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, schema) as writer:
        writer.write_batch(batch)
    return pc.scalar(True).__reduce__()[0](sink.getvalue())


def _serialized(expression: pc.Expression) -> pa.RecordBatch:
    return pa.ipc.open_file(expression.__reduce__()[1][0]).get_batch(0)


def _nodes(schema: pa.Schema) -> list[_Node]:
    """The schema's metadata. Its keys repeat, so pyarrow's own dictionary would lose most."""
    capsule = schema.__arrow_c_schema__()
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"arrow_schema")
    address = ctypes.c_void_p.from_address(pointer + _METADATA_OFFSET).value or 0

    def take(size: int) -> bytes:
        nonlocal address
        address += size
        return ctypes.string_at(address - size, size)

    def integer() -> int:
        return struct.unpack("i", take(4))[0]

    return [(take(integer()), take(integer())) for _ in range(integer())]
