"""The command `schema`, and the options that shape a table."""

import json
from typing import Any

import click

from tfrecord_fs._cli import options
from tfrecord_fs._cli.render import printable


def _types(_: object, __: object, pairs: tuple[str, ...]) -> dict[str, str] | None:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write it as NAME=TYPE")
    return {pair.rpartition("=")[0]: pair.rpartition("=")[2] for pair in pairs} or None


type_option = click.option(
    "--type",
    "schema",
    multiple=True,
    metavar="NAME=TYPE",
    callback=_types,
    help="A column's type, such as ok=bool or day=date32. Can be repeated.",
)
table_options = options.together(
    options.columns,
    type_option,
    click.option("--text", is_flag=True, help="Give byte features that hold UTF-8 as strings."),
    click.option("--lists", is_flag=True, help="Keep every feature a list."),
)


@click.command()
@options.sources
@table_options
@click.option("--sample", is_flag=True, help="Read a sample across the files, not every record.")
@options.describing_options
@options.source_options
@options.on_error
@options.as_json
def schema(source: list[Any], sample: bool, as_json: bool, **arguments: Any) -> None:
    """Print the name and the Arrow type of each column."""
    from tfrecord_fs._query.planner.query import Query  # It imports Arrow, which is slow.

    query = Query.open(source, arguments, "train")  # type: ignore[arg-type]
    resolved = query.schema() if sample else query.exact_schema()
    types = {field.name: str(field.type) for field in resolved.schema}
    if as_json:
        print(json.dumps(types))
    else:
        for name, data_type in types.items():
            print(f"{printable(name)}: {data_type}")
