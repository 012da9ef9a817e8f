"""The command `sql`."""

from typing import Any

import click

from tfrecord_fs._base.errors import needs_extra
from tfrecord_fs._cli import options
from tfrecord_fs._cli.rows import print_json_lines, print_table
from tfrecord_fs._cli.tables import type_option

_SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": "false"}
_SAMPLE_HINT = (
    "The columns of `records` can come from a sample. Give a feature that it missed with "
    "--type NAME=TYPE, or store every feature's type with `tfrecord-fs index --all-columns`."
)


@click.command()
@click.argument("query")
@options.sources
@options.row_format
@click.option(
    "--text/--no-text", default=True, help="Byte features that hold UTF-8 are strings by default."
)
@type_option
@options.describing_options
@options.index_and_source_options
@options.on_error
def sql(query: str, source: list[Any], as_table: bool, **reading: Any) -> None:
    """Run a query in DuckDB's SQL, in which the source is the table `records`."""
    with needs_extra("sql"):
        import duckdb

    # These import Arrow, which is slow.
    from tfrecord_fs._cli.half_floats import scan_for_duckdb
    from tfrecord_fs._query.arrow.schema import SampleError

    records = scan_for_duckdb(source, reading)
    with duckdb.connect(config=_SETTINGS) as database:
        database.execute("set enable_progress_bar = false")  # It would go to standard output.
        try:
            database.register("records", records)
            _print_result(database.sql(query), as_table)
        except BrokenPipeError:
            raise
        except Exception as error:
            # DuckDB keeps only the message of a scan's error, but its class decides the status.
            if isinstance(records.failure, SampleError):
                raise SampleError(f"{records.failure}. {_SAMPLE_HINT}") from None
            if records.failure:
                raise records.failure from None
            if isinstance(error, duckdb.BinderException) and "Referenced column" in str(error):
                raise click.UsageError(f"{error}\n\n{_SAMPLE_HINT}") from None
            if isinstance(overflow := error.__cause__ or error, OverflowError):
                message = f"a date or time cannot be printed ({overflow}); cast it to varchar"
                raise click.UsageError(message) from None
            if isinstance(error, duckdb.Error | OSError):
                raise click.UsageError(str(error)) from None
            raise


def _print_result(result: Any, as_table: bool) -> None:
    import pyarrow as pa

    if result is None:  # A statement such as COPY has no rows.
        return
    with pa.RecordBatchReader.from_stream(result) as batches:
        if as_table:
            print_table(batches.schema.names, batches)
        else:
            print_json_lines(batches)
