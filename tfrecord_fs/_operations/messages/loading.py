"""Makes a message class from a `.proto` file or a descriptor set."""

import importlib.util
import os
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
            from `protoc --include_imports --descriptor_set_out`.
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
    file = _absolute(path)
    descriptors = file.read_bytes()
    if file.suffix.lower() == ".proto":
        folders = [include] if isinstance(include, str | os.PathLike) else include or []
        descriptors = _compile(file, list(map(_absolute, folders)))
    try:
        return MessageType(descriptors, name.removeprefix(".")).message_class
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def _absolute(path: _Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _compile(file: Path, folders: list[Path]) -> bytes:
    """Run protoc in another process, since it reports errors only on the standard error."""
    if not importlib.util.find_spec("grpc_tools"):
        raise ImportError("a .proto file needs a compiler: pip install 'tfrecord-fs[proto]'")
    if not any(map(file.is_relative_to, folders)):
        folders = [file.parent, *folders]
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "descriptors")
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--include_imports", str(file)]
        command += [f"--descriptor_set_out={output}", *(f"--proto_path={x}" for x in folders)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if not done.returncode:
            return output.read_bytes()
    lines = done.stderr.strip().splitlines()
    hint = ["Imports are looked for in the folders of `include`."] * ("not found" in done.stderr)
    raise ValueError("\n".join([f"{file} does not compile:", *lines[:10], *hint]))
