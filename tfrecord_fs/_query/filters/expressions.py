"""Looks inside a `pyarrow.compute.Expression`, which has no public accessors.

An expression pickles as an Arrow file whose schema metadata lists its tree in prefix order.
"""

import ctypes
import struct
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._query.filters.literals import typed

_Node = tuple[bytes, bytes]
_AND = (b"call", b"and_kleene")
_METADATA_OFFSET = 2 * ctypes.sizeof(ctypes.c_void_p)  # in the C data interface's ArrowSchema


def column_names(expression: pc.Expression) -> list[str]:
    """The columns that an expression refers to, in order of appearance."""
    names, children = [], 0
    for key, value in _nodes(_serialized(expression).schema):
        if key == b"nested_field_ref":  # Its first name is the column, and the rest are children.
            children = -int(value)
        elif key == b"field_ref":
            if children <= 0:
                names.append(value.decode())
            children = max(abs(children) - 1, 0)
    return list(dict.fromkeys(names))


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
    return [_deserialized(batch, nodes) for nodes in _terms(_nodes(batch.schema))]


def with_typed_literals(expression: pc.Expression, schema: pa.Schema) -> pc.Expression:
    """The expression with each SQL literal in the type of the column that it is compared with."""
    batch = _serialized(expression)
    nodes = _nodes(batch.schema)
    types = {field.name.encode(): field.type for field in schema}
    for n in reversed(range(2, len(nodes))):
        if nodes[n - 1] != (b"call", b"struct_field") or nodes[n][0] != b"literal":
            continue
        position = int(nodes[n][1])
        # The call has four nodes, and the comparison's other operand is before or after them.
        neighbours = nodes[n + 3 : n + 4] if nodes[n - 2][0] == b"call" else nodes[n - 2 : n - 1]
        column = next((types.get(name) for kind, name in neighbours if kind == b"field_ref"), None)
        if (value := typed(batch.column(position)[0], column)) is not None:
            batch = batch.set_column(position, "", pa.repeat(value, 1))
            nodes[n - 1 : n + 3] = [nodes[n]]
    return _deserialized(batch, nodes)


def _deserialized(batch: pa.RecordBatch, nodes: list[_Node]) -> pc.Expression:
    schema = batch.schema.with_metadata(pa.KeyValueMetadata(nodes))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, schema) as writer:
        writer.write_batch(batch)
    return pc.scalar(True).__reduce__()[0](sink.getvalue())


def _terms(nodes: list[_Node]) -> Iterator[list[_Node]]:
    term: list[_Node] = []
    depth = 0  # of the calls that are open within the term
    awaited = 0  # names that the current nested reference still lacks
    for node in nodes:
        key, value = node
        if not term and (node == _AND or key == b"end"):
            continue
        term.append(node)
        depth += (key == b"call") - (key == b"end")
        awaited = int(value) if key == b"nested_field_ref" else max(awaited - 1, 0)
        if not depth and not awaited:
            yield term
            term = []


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
