"""The command that runs the benchmarks."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import click

from benchmarks import queries
from benchmarks.harness import run_suite
from benchmarks.page import TITLES, write_page
from benchmarks.traffic import traffic

# No client may look for credentials or metadata off this machine.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", TF_CPP_MIN_LOG_LEVEL="3")


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(TITLES)))
def main(suites: tuple[str, ...]) -> None:
    """Print the suites that are named. With none, run them all and write the performance page."""
    results = {}
    for suite in suites or TITLES:
        # A process each, so that no suite inherits another's threads and memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results[suite] = process.submit(run_suite, suite).result()
    if not suites:
        write_page(results, [*traffic(), *queries.traffic()])


if __name__ == "__main__":
    main()
