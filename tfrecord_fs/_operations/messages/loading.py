"""Makes a message class from a `.proto` file or a descriptor set."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from tfrecord_fs._formats.message.message_type import MessageType

_Path: TypeAlias = str | os.PathLike[str]


def load_message(path: _Path, name: str, *, include: _Path | Iterable[_Path] | None = None) -> Any:
    """Make a protobuf message class, without generated code.

    The class and its instances can be pickled. They never clash with generated classes of the same
    names. Compiling a `.proto` file needs the extra `proto`.

    Args:
        path: A local `.proto` file or, with any other suffix, a serialized `FileDescriptorSet`, as
            from `protoc --include_imports --descriptor_set_out`. As with protoc, it may also be
            relative to a folder of `include`.
        name: The message's full name, with its package.
        include: The folders in which imports are found, as protoc's `--proto_path`. By default,
            the file's own folder. The well-known types are always found.

    Returns:
        The class.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: The file does not compile, or does not declare that message.

    Example:
        >>> from pathlib import Path
        >>> text = 'syntax = "proto3"; package zoo; message Animal { int32 legs = 1; }'
        >>> _ = Path("zoo.proto").write_text(text)
        >>> Animal = tfr.load_message("zoo.proto", "zoo.Animal")
        >>> Animal.FromString(Animal(legs=6).SerializeToString()).legs
        6
    """
    if "://" in os.fspath(path):
        raise ValueError(f"{path}: only a local file can declare a message; download it first")
    given = [include] if isinstance(include, str | os.PathLike) else include or []
    folders = list(map(_absolute, given))
    candidates = [_absolute(path), *(_absolute(folder / path) for folder in folders)]
    file = next(filter(Path.exists, candidates), candidates[0])
    descriptors = file.read_bytes()
    if file.suffix.lower() == ".proto":
        descriptors = _compile(file, folders)
    try:
        return MessageType(descriptors, name.removeprefix(".")).message_class
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def _absolute(path: _Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _compile(file: Path, folders: list[Path]) -> bytes:
    """Run protoc in another process, since it reports errors only on the standard error."""
    if not importlib.util.find_spec("grpc_tools"):
        raise ImportError('a .proto file needs a compiler: pip install "tfrecord-fs[proto]"')
    if not any(map(file.is_relative_to, folders)):
        folders = [file.parent, *folders]
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "descriptors")
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--include_imports", str(file)]
        command += [f"--descriptor_set_out={output}", *(f"--proto_path={x}" for x in folders)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if not done.returncode:
            return output.read_bytes()
    raise ValueError(f"{file} does not compile: {_cause(file, done.stderr)}")


def _cause(file: Path, report: str) -> str:
    """Protoc's first errors or, for a missing import, which folder to add."""
    missing = re.search(r"^(.+): File not found\.$", report, re.MULTILINE)
    if not missing:
        return " ".join([x for x in report.splitlines() if "warning: " not in x][:5])
    # A project's imports usually start at its root, which is some folder above the file.
    root = next((x for x in file.parents if (x / missing[1]).is_file()), "the folder that has it")
    return f"the import {missing[1]} was not found; add {root} to `include` (--proto-path)"
