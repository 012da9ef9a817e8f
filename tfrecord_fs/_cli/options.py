"""The arguments and options that commands share."""

import contextlib
import functools
import json
import operator
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

# These can be all digits and are still text.
_TEXT_KEYS = {"key", "secret", "token", "username", "password", "project", "profile"}
_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}


def _value(key: str, text: str) -> Any:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if key not in _TEXT_KEYS or text.startswith("{"):
        with contextlib.suppress(ValueError):
            return json.loads(text)
    return text


def _storage_options(_: object, __: object, pairs: tuple[str, ...]) -> dict[str, Any] | None:
    options: dict[str, Any] = {}
    for pair in pairs:
        path, equals, text = pair.partition("=")
        *outer, key = path.split(".")
        inner = options
        for name in outer:
            inner = inner.setdefault(name, {}) if isinstance(inner, dict) else inner
        if not (equals and key and isinstance(inner, dict)):
            raise click.BadParameter("write it as KEY=VALUE")  # It may be a secret: no echo.
        inner[key] = _value(key, text)
    return options or None


def standard_input(_: object, __: object, names: str | tuple[str, ...]) -> list[Any]:
    names = (names,) if isinstance(names, str) else names
    return [sys.stdin.buffer if name == "-" else name for name in names]


def storage_option(short: str, long: str, name: str, whose: str) -> Callable[[F], F]:
    return click.option(
        short,
        long,
        name,
        multiple=True,
        metavar="KEY=VALUE",
        callback=_storage_options,
        help=f"A storage option for the {whose}, such as anon=true. Can be repeated.",
    )


def source_options(command: F) -> F:
    """The options of every command that reads, named as the library's arguments."""
    for option in (
        click.option(
            "--index-option",
            "index_options",
            multiple=True,
            metavar="KEY=VALUE",
            callback=_index_storage_options,
            expose_value=False,
            help="A storage option for --index-url. Can be repeated.",
        ),
        click.option("--index-url", metavar="FOLDER", help="Where the indexes are kept."),
        click.option(
            "--checksums/--no-checksums",
            default=True,
            help="Without them, trust the lengths alone, for files written with wrong checksums.",
        ),
        click.option(
            "--compression",
            default="infer",
            metavar="NAME",
            help="The source's compression. By default it is detected from the content.",
        ),
        click.option("--split", help="A split of a TensorFlow Datasets folder, like train[:10%]."),
        storage_option("-o", "--option", "storage_options", "source"),
    ):
        command = option(command)
    return command


def _index_storage_options(context: click.Context, _: object, pairs: tuple[str, ...]) -> None:
    """Two flags can set this argument: `--index-option` and, in some commands, `-O`."""
    earlier = context.params.get("index_storage_options") or {}
    given = _storage_options(None, None, pairs) or {}
    context.params["index_storage_options"] = {**earlier, **given} or None


index_options = click.option(
    "-O",
    "--target-option",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_index_storage_options,
    expose_value=False,
    help="The same as --index-option.",
)


def _client(context: click.Context, _: object, address: str | None) -> Any:
    if address is None:
        return None
    try:
        from distributed import Client
    except ImportError:
        raise click.BadParameter("install tfrecord-fs with its [dask] extra") from None
    return context.with_resource(Client(address, set_as_default=False))


def _where(_: object, __: object, texts: tuple[str, ...]) -> Any:
    if not texts:
        return None
    from tfrecord_fs._query.filters.filters import parse_where

    try:
        return functools.reduce(operator.and_, map(parse_where, texts))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


class _FileName(str):
    """Text that the library takes for a file. A `pathlib.Path` would mangle a URL."""

    def __fspath__(self) -> str:
        return str(self)


def _features(_: object, __: object, name: str | None) -> Any:
    if name is None:
        return None
    return {"true": True, "false": False}.get(name.lower(), _FileName(name))


def _remember(context: click.Context, option: click.Parameter, value: Any) -> None:
    context.meta[option.opts[0]] = value


def _message(context: click.Context, _: object, name: str | None) -> Any:
    proto, folders = context.meta["--proto"], context.meta["--proto-path"]
    if name is None and proto is None and not folders:
        return None
    if name == "tensorflow.Event" and proto is None:
        from tfrecord_fs._formats.message.events import event_type

        return event_type()
    if name is None or proto is None:
        raise click.UsageError("give --proto FILE together with --message NAME")
    from tfrecord_fs._operations.messages.loading import load_message

    return load_message(proto, name, include=folders)


def message_options(command: F) -> F:
    """`--proto`, `--proto-path` and `--message`, which together are the argument `message`."""
    early: dict[str, Any] = {"is_eager": True, "expose_value": False, "callback": _remember}
    for option in (
        click.option(
            "--message",
            metavar="NAME",
            callback=_message,
            help="The full name of the protobuf message that each record is.",
        ),
        click.option(
            "--proto-path",
            metavar="FOLDER",
            multiple=True,
            help="Where the imports of --proto are; by default, beside it. Can be repeated.",
            **early,
        ),
        click.option(
            "--proto",
            metavar="FILE",
            help="The .proto file, or the FileDescriptorSet, that declares --message.",
            **early,
        ),
    ):
        command = option(command)
    return command


def describing_options(command: F) -> F:
    """The options of every command that reads values, which say what the records hold."""
    return click.option(
        "--features",
        metavar="FILE",
        callback=_features,
        help="A features.json that describes the records; or true for the source's own "
        "description, or false for the stored values.",
    )(message_options(command))


def names_option(flag: str, help: str) -> Callable[[F], F]:
    """An option that takes a list of names, whether it is repeated or has commas."""

    def names(_: object, __: object, lists: tuple[str, ...]) -> list[str] | None:
        return ",".join(lists).split(",") if lists else None

    return click.option(flag, metavar="A,B", multiple=True, callback=names, help=help)


where = click.option(
    "--where",
    "filters",
    metavar="CONDITION",
    multiple=True,
    callback=_where,
    help='Only the records that match this SQL condition, such as "label = 3 and ts > 5".',
)
columns = click.option(
    "--columns",
    metavar="A,B",
    callback=lambda _, __, names: None if names is None else names.split(","),
    help="Only these columns.",
)
scheduler = click.option(
    "--scheduler",
    "client",
    metavar="ADDRESS",
    callback=_client,
    help="Do the work on the Dask cluster whose scheduler is at this address.",
)
source = click.argument("source", callback=standard_input)
sources = click.argument("source", nargs=-1, required=True, callback=standard_input)
target_options = storage_option("-O", "--target-option", "target_storage_options", "target")
on_error = click.option(
    "--on-error",
    type=click.Choice(["raise", "skip"]),
    default="raise",
    help="Stop at damage (the default), or warn and read on.",
)
row_format = click.option(
    "--format",
    "as_table",
    type=click.Choice(["table", "jsonl"]),
    callback=lambda _, __, name: name == "table" if name else sys.stdout.isatty(),
    help="By default a table on a terminal, and JSON Lines in a pipe.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
