"""Runs the suites that are named, or all of them."""

import importlib
import os

import click

SUITES = ["records", "stores", "tables", "formats"]

# No client may look for credentials or metadata off this machine.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", TF_CPP_MIN_LOG_LEVEL="3")


@click.command()
@click.argument("suites", nargs=-1)
def main(suites: tuple[str, ...]) -> None:
    for suite in suites or SUITES:
        for row in importlib.import_module(f"benchmarks.{suite}").rows():
            limit = f"; {row.limit.name} {row.limit.seconds:.3f} s" if row.limit else ""
            print(
                f"{row.work}: {row.ours:.3f} s; {row.peer} {row.theirs:.3f} s; "
                f"{row.ratio:.1f}x (goal {row.goal:g}x){limit}",
                flush=True,
            )


main()
