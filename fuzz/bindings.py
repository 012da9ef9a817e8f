"""Calls each function of both kernels with arbitrary arguments. `sanitized.py` runs this target.

Random arguments would fail the first check, so the input edits those of a sound call.
"""

import contextlib
import operator
import sys
from collections.abc import Iterator
from inspect import isbuiltin

import atheris
import numpy as np
from harness import target
from mutation import ODD_VALUES, spliced

from tfrecord_fs._base.errors import TFRecordError
from tfrecord_fs._formats.example import messages
from tfrecord_fs._formats.framing import reference
from tfrecord_fs._formats.kernels import _example, _framing


def allocate(shape, dtype=np.uint8):
    if np.prod(shape) > 1 << 24:
        raise MemoryError
    return np.empty(shape, dtype)


ARRAYS = allocate, np.int64, np.float32
ODD_ARGUMENTS = [
    *ODD_VALUES,
    *(b"", (), (b"",), object(), np.array(1), np.zeros((2, 2)), np.arange(8)[::2]),
    lambda size, *dtype: allocate(size, *dtype)[1:],  # too small
    lambda size, *dtype: allocate(allocate(size, *dtype).nbytes + 1)[1:],  # not aligned
    lambda size, *dtype: allocate(size, *dtype).tobytes(),  # not writable
    lambda *arguments: None,
]
REFUSALS = TypeError, ValueError, IndexError, OverflowError, BufferError, MemoryError


def sound_calls():
    """Each function with arguments that it accepts."""
    flat = {"a": [1, -1, 300], "b": [b"x", b"yz" * 70], "c": [0.5, 2.0], "d": 7}
    records = [messages.encode(x) for x in (flat, flat, {"d": 1, "steps": [[1], [], [2, 3]]})]
    frames, ends = reference.frame(records), np.cumsum([len(x) for x in records])
    starts = np.append(0, ends[:-1])
    payloads, bounds = (b"".join(records), starts, ends), np.array([0, 1, 3])
    columns = (  # (name, kind, the buffers of layout.h)
        (b"a", 3, b"\1\0", bounds, None, None, None, np.array([1, -1, 300])),
        (b"b", 1, None, None, None, None, bounds, b"xyz"),
        (b"c", 2, None, bounds, b"\1\0\1", np.array([0, 1, 1, 2]), None, bytes(8)),
    )
    return [
        (_framing.crc32c, frames * 8, 1),
        (_framing.scan, frames, 0, 1000, 3),
        (_framing.find, frames, 1),
        (_framing.first_bad_frame, frames, starts[:2], ends[:2] + 16),
        (_framing.slices, *payloads),
        (_framing.iter_slices, *payloads),
        (_framing.pick, records, np.array([2, 0, 0])),
        (_framing.hash_slices, *payloads),
        (_framing.frame_slices, *payloads),
        (_framing.frame, records),
        (_example.decode_columns, (payloads, payloads), (b"a", b"b", b"steps"), 9, allocate, True),
        (_example.encode_columns, columns, 2, allocate),
        (_example.decode_mapping, records[0], 9, (b"a", b"b")),
        (_example.decode_mapping, records[0], 9, None, *ARRAYS),
        (_example.decode_mappings, payloads, 9),
        (_example.decode_mappings, payloads, 9, (b"b", b"steps"), *ARRAYS),
        (_example.decode_mappings, records, 9, None, *ARRAYS),
        (_example.encode_mapping, {**flat, "e": "text", "f": np.array([0.25])}, 9),
    ]


CALLS = [(function, tuple(arguments)) for function, *arguments in sound_calls()]


def seeds():
    functions = {
        x for module in (_framing, _example) for x in vars(module).values() if isbuiltin(x)
    }
    assert not (left := functions - dict(CALLS).keys()), f"add {left} to sound_calls"
    return [bytes([number]) + bytes(16) for number in range(len(CALLS))]


def buffer_of(data, choice):
    """Bytes as one of several types. An array ends where its memory does, which ASan needs."""
    array = np.frombuffer(bytes(choice == 1) + data, np.uint8).copy()
    return [array, array[1:], bytearray(data), data][choice]


def edited(value, fuzz):
    """The value with one change, at any depth."""
    choice = fuzz.ConsumeIntInRange(0, 7)
    if choice == 7 or value is None:
        return fuzz.PickValueInList(ODD_ARGUMENTS)
    if isinstance(value, dict):
        name = fuzz.PickValueInList([*value, fuzz.ConsumeUnicode(2), 1])
        return {**value, name: edited(value.get(name), fuzz)}
    if isinstance(value, tuple | list) and value:
        items, at = list(value), fuzz.ConsumeIntInRange(0, len(value) - 1)
        items[at : at + 1] = [items[at]] * (choice % 3) if choice > 4 else [edited(items[at], fuzz)]
        return type(value)(items)
    if isinstance(value, np.ndarray | bytes | bytearray):
        return buffer_of(spliced(bytes(memoryview(value)), fuzz), choice % 4)
    return value + fuzz.ConsumeInt(1) if isinstance(value, int) else value


def buffers_in(value):
    if isinstance(value, tuple | list):
        return [buffer for item in value for buffer in buffers_in(item)]
    return [value] if isinstance(value, np.ndarray | bytearray) else []


def call(function, arguments):
    result = function(*arguments)
    return list(result) if isinstance(result, Iterator) else result


def is_sorted_names(only):
    is_names = isinstance(only, tuple) and all(isinstance(name, bytes) for name in only)
    return is_names and list(only) == sorted(only)


def check_result(function, arguments, result):
    """Compare with the Python reference, or with protobuf."""
    if function.__self__ is _framing:
        plain = [x.tobytes() if isinstance(x, np.ndarray) and x.ndim else x for x in arguments]
        is_cut = any(not 0 <= x < 2**31 for x in plain if isinstance(x, int))  # to fit a C type
        if not is_cut and not any(isinstance(x, np.ndarray) for x in plain):
            assert result == call(getattr(reference, function.__name__), plain)
    elif function is _example.decode_mappings and all(map(operator.is_, arguments[3:], ARRAYS)):
        given, only = arguments[0], arguments[2] if len(arguments) > 2 else None
        if only is not None and not is_sorted_names(only):
            return
        records = given if isinstance(given, list) else _framing.slices(*given)
        for payload, features in zip(records, result, strict=True):
            if features is not None:
                with contextlib.suppress(*([] if only is None else [TFRecordError])):
                    whole = messages.decode(payload)  # It also parses what the kernel has skipped.
                    chosen = {x: y for x, y in whole.items() if only is None or x.encode() in only}
                    np.testing.assert_equal(features, chosen)
    elif function is _example.encode_mapping and isinstance(result, bytes):
        assert result == messages.encode(arguments[0])


@target(seeds, 20_000)
def bindings(data):
    """A call is refused or gives the right result, and either way it releases each buffer."""
    function, arguments = CALLS[data[0] % len(CALLS) if data else 0]
    fuzz = atheris.FuzzedDataProvider(data[1:])
    for _ in range(fuzz.ConsumeIntInRange(0, 4)):
        arguments = edited(arguments, fuzz)
    if not isinstance(arguments, tuple):
        return False
    buffers = buffers_in(arguments)
    references, results = list(map(sys.getrefcount, buffers)), []
    with contextlib.suppress(*REFUSALS):
        results.append(call(function, arguments))
    verdict = check_result(function, arguments, results.pop()) if results else False
    assert references == list(map(sys.getrefcount, buffers))
    return verdict
