"""The commands `verify` and `repair`."""

import json
from typing import TYPE_CHECKING, Any

import click

import tfrecord_fs as tfr
from tfrecord_fs._cli import options
from tfrecord_fs._cli.render import printable

if TYPE_CHECKING:
    from tfrecord_fs._operations.records.damage import DamageReport


def _as_json(report: "DamageReport") -> str:
    def error(found: Exception) -> dict[str, Any]:
        place = {
            name: getattr(found, name, None) for name in ("record", "offset", "size", "unsure")
        }
        return {"type": type(found).__name__, "message": str(found), **place}

    files = [
        {
            "url": file.url,
            "ok": file.ok,
            "records": file.records,
            "index": file.index,
            "errors": list(map(error, file.errors)),
        }
        for file in report.files
    ]
    return json.dumps({"ok": report.ok, "records": report.records, "files": files})


@click.command()
@options.sources
@options.as_json
@options.index_and_source_options
@click.pass_context
def verify(context: click.Context, /, source: list[Any], as_json: bool, **reading: Any) -> None:
    """Check every checksum, trailer and stored index. Exits 1 on damage."""
    report = tfr.verify(source, **reading)
    if as_json:
        print(_as_json(report))
    else:
        for file in report.files:
            stale = "; its index is stale" if file.index == "stale" else ""
            state = "ok" if file.ok else "DAMAGED"
            print(printable(f"{state:<8}{file.url}: {file.records:,} intact records{stale}"))
            for error in file.errors:
                print(" " * 8 + printable(str(error).removeprefix(f"{file.url}: ")))
    context.exit(0 if report.ok else 1)


@click.command()
@options.source
@click.argument("target")
@options.as_json
@options.source_options
@options.target_options
def repair(source: list[Any], target: str, as_json: bool, **arguments: Any) -> None:
    """Copy every intact record into a new file, and report what was left out."""
    report = tfr.repair(source, target, **arguments)
    if as_json:
        print(_as_json(report))
        return
    for error in report.errors:
        click.echo(f"warning: {printable(str(error))}", err=True)
    print(f"{report.records:,} records written; damaged places: {len(report.errors):,}")
