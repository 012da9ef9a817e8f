"""The process-wide settings for tuning and limits, and `configure`, which changes them."""

import dataclasses
import os
from typing import Any, Self, TypedDict, Unpack

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30


def _cores() -> int:
    """The number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclasses.dataclass
class Settings:
    """The current value of each setting. `configure` documents them."""

    concurrency: int = 128
    read_ahead_bytes: int = 64 * MIB
    threads: int = dataclasses.field(default_factory=_cores)
    cache_dir: str | os.PathLike[str] | None = None
    stall_seconds: float = 10.0
    retry_seconds: float = 20.0
    fsync: bool = False
    max_record_bytes: int = 2 * GIB
    max_features: int = 1_000_000


settings = Settings()


class SettingChanges(TypedDict, total=False):
    """The keyword arguments of `configure`: one for each field of `Settings`."""

    concurrency: int
    read_ahead_bytes: int
    threads: int
    cache_dir: str | os.PathLike[str] | None
    stall_seconds: float
    retry_seconds: float
    fsync: bool
    max_record_bytes: int
    max_features: int


class _Change:
    """A context manager that restores the previous values of the changed settings on exit."""

    def __init__(self, before: dict[str, Any]) -> None:
        self._before = before

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        vars(settings).update(self._before)

    def __repr__(self) -> str:
        return repr(settings)


def configure(**changes: Unpack[SettingChanges]) -> _Change:
    """Change tuning and limits for this process, or for the length of a `with` block.

    The change takes effect at once, in all threads. Settings that are not named keep their values.

    Args:
        **changes: Any of these settings.

            - concurrency: The most requests that one call has in flight. The default is 128.
            - read_ahead_bytes: How many bytes are fetched ahead of a reader. The default is 64 MiB.
            - threads: How many threads decode, encode, decompress and compress. The default is the
              number of cores.
            - cache_dir: The local folder for indexes that are built on demand. The default, None,
              means `$XDG_CACHE_HOME/tfrecord-fs`, or `~/.cache/tfrecord-fs` without that variable.
            - stall_seconds: How long a request may go without progress before it counts as failed.
              The default is 10.
            - retry_seconds: How long a request is retried after its first failure. The default is
              20.
            - fsync: Whether to flush a new local file to the disk before it is published. The
              default is False. A file that replaces another is always flushed.
            - max_record_bytes: The size of the largest record or tensor that is read or written.
              The default is 2 GiB.
            - max_features: The most features in one record or table. The default is 1,000,000.

    Returns:
        A context manager that restores the previous values when its block ends. Ignore it to
        keep the change. Its `repr` shows all current settings.

    Raises:
        TypeError: There is no setting of that name.
        ValueError: A value has the wrong type or is out of range. No setting is changed.

    Example:
        >>> with tfr.configure(concurrency=16) as current:
        ...     print(current)
        Settings(concurrency=16, read_ahead_bytes=67108864, ...)
    """
    for name, value in changes.items():
        _check(name, value)
    before = {name: getattr(settings, name) for name in changes}
    vars(settings).update(changes)
    return _Change(before)


def _check(name: str, value: object) -> None:
    """Raise unless `name` is a setting and `value` is valid for it."""
    if name not in vars(settings):
        raise TypeError(f"there is no setting {name!r}; there are {', '.join(vars(settings))}")
    if name == "cache_dir":
        if not isinstance(value, str | os.PathLike | None):
            raise ValueError(f"cache_dir must be a path or None, not {value!r}")
    elif name == "fsync":
        if not isinstance(value, bool):
            raise ValueError(f"fsync must be True or False, not {value!r}")
    elif name.endswith("_seconds"):
        if not isinstance(value, int | float) or not value > 0:
            raise ValueError(f"{name} must be a positive number, not {value!r}")
    elif not isinstance(value, int) or not 0 < value < 1 << 62:
        raise ValueError(f"{name} must be a positive integer below 2**62, not {value!r}")
