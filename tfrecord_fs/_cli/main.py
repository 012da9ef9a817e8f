"""The `tfrecord-fs` command: its subcommands, and errors as messages and exit statuses."""

import io
import os
import sys
import warnings
from typing import Any

import click

import tfrecord_fs
from tfrecord_fs._base.errors import NotSeekableError, StaleIndexError, TFRecordError
from tfrecord_fs._cli import (
    convert,
    damage,
    indexes,
    looking,
    publishing,
    records,
    scalars,
    sql,
    tables,
    view,
)
from tfrecord_fs._cli.render import printable

DAMAGED, WRONG_USE, STORAGE_FAILURE = 1, 2, 3
# The first that fits decides.
_STATUSES: dict[type[Exception], int] = {
    NotSeekableError: WRONG_USE,
    StaleIndexError: STORAGE_FAILURE,
    TFRecordError: DAMAGED,
    FileNotFoundError: WRONG_USE,
    FileExistsError: WRONG_USE,
    IsADirectoryError: WRONG_USE,
    OSError: STORAGE_FAILURE,
    ValueError: WRONG_USE,
    TypeError: WRONG_USE,  # what a filesystem says to a storage option that it does not know
    IndexError: WRONG_USE,
    ImportError: WRONG_USE,
}


def _say(kind: str, message: object) -> None:
    click.echo(f"{kind}: {printable(str(message))}", err=True)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a name's letters.
            sys.stdout.reconfigure(errors="backslashreplace")
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            try:
                result = super().invoke(ctx)
                sys.stdout.flush()
                return result
            except BrokenPipeError:  # The reader has had enough, as `| head` does.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                ctx.exit(0)
            except KeyboardInterrupt:
                ctx.exit(130)
            except click.UsageError as error:  # Its message can quote a file's name.
                lines = error.format_message().expandtabs().split("\n")
                if all(map(str.isprintable, lines)):
                    raise
                raise click.UsageError("\n".join(map(printable, lines)), error.ctx) from None
            except tuple(_STATUSES) as error:
                _say("error", error)
                ctx.exit(next(n for kind, n in _STATUSES.items() if isinstance(error, kind)))


def _show_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        from tfrecord_fs._formats.framing.kernels import kernels

        kind = "Python kernels" if kernels.CRC == "Python" else f"C kernels, {kernels.CRC} CRC-32C"
        click.echo(f"tfrecord-fs {tfrecord_fs.__version__} ({kind})")
        context.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and the kernels in use.",
)
def main() -> None:
    """Read, index, check and convert TFRecord files in any store.

    A SOURCE is a URL or path, a glob (quote it), a folder, or NAME@N for N shards.

    Exit status: 0 fine, 1 damaged data, 2 wrong use, 3 storage failure, 4 `diff` found differences.
    """


for _command in (
    records.count,
    records.head,
    records.get,
    view.view,
    sql.sql,
    tables.schema,
    scalars.scalars,
    indexes.info,
    looking.stats,
    looking.diff,
    indexes.index,
    damage.verify,
    damage.repair,
    convert.convert,
    publishing.finish,
):
    main.add_command(_command)
