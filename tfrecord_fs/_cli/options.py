"""The arguments and options that commands share."""

import contextlib
import functools
import json
import operator
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import click

from tfrecord_fs._base.errors import needs_extra

Decorator: TypeAlias = Callable[[Any], Any]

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


def together(*options: Decorator) -> Decorator:
    """Several options as one decorator, in the order in which `--help` lists them."""
    return lambda command: functools.reduce(lambda x, option: option(x), reversed(options), command)


def storage_option(name: str, whose: str, *flags: str) -> Decorator:
    return click.option(
        *flags,
        name,
        multiple=True,
        metavar="KEY=VALUE",
        callback=_storage_options,
        help=f"A storage option for {whose}, such as anon=true. Can be repeated.",
    )


def _source_options(*index_flags: str) -> Decorator:
    """The options of every command that reads, named as the library's arguments."""
    return together(
        storage_option("storage_options", "the source", "-o", "--option"),
        click.option("--split", help="A split of a TensorFlow Datasets folder, like train[:10%]."),
        click.option(
            "--compression",
            default="infer",
            metavar="NAME",
            help="The source's compression. By default it is detected from the content.",
        ),
        click.option(
            "--checksums/--no-checksums",
            default=True,
            help="Without them, trust the lengths alone, for files written with wrong checksums.",
        ),
        click.option("--index-url", metavar="FOLDER", help="Where the indexes are kept."),
        storage_option("index_storage_options", "--index-url", "--index-option", *index_flags),
    )


def _client(context: click.Context, _: object, address: str | None) -> Any:
    if address is None:
        return None
    with needs_extra("dask"):
        from distributed import Client
    return context.with_resource(Client(address, set_as_default=False))


def _where(_: object, __: object, texts: tuple[str, ...]) -> Any:
    if not texts:
        return None
    from tfrecord_fs._query.filters.filters import parse_where

    try:
        return functools.reduce(operator.and_, map(parse_where, texts))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _features(_: object, __: object, name: str | None) -> Any:
    from tfrecord_fs._shards.sources.tfds.features import features_named

    return None if name is None else features_named(name)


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


def names_option(flag: str, help: str) -> Decorator:
    """An option that takes a list of names, whether it is repeated or has commas."""

    def names(_: object, __: object, lists: tuple[str, ...]) -> list[str] | None:
        return ",".join(lists).split(",") if lists else None

    return click.option(flag, metavar="A,B", multiple=True, callback=names, help=help)


source_options = _source_options()
# Where there is no target, -O is for the indexes.
index_and_source_options = _source_options("-O", "--target-option")
_EARLY: dict[str, Any] = {"is_eager": True, "expose_value": False, "callback": _remember}
# These three together are the argument `message`.
message_options = together(
    click.option(
        "--proto",
        metavar="FILE",
        help="The .proto file, or the FileDescriptorSet, that declares --message.",
        **_EARLY,
    ),
    click.option(
        "--proto-path",
        metavar="FOLDER",
        multiple=True,
        help="Where the imports of --proto are; by default, beside it. Can be repeated.",
        **_EARLY,
    ),
    click.option(
        "--message",
        metavar="NAME",
        callback=_message,
        help="The full name of the protobuf message that each record is.",
    ),
)
# Every command that reads values takes these, which say what the records hold.
describing_options = together(
    click.option(
        "--features",
        metavar="FILE",
        callback=_features,
        help="A features.json that describes the records; or true for the source's own "
        "description, or false for the stored values.",
    ),
    message_options,
)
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
target_options = storage_option("target_storage_options", "the target", "-O", "--target-option")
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
