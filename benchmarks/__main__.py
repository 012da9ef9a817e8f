"""The command that runs the benchmarks."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import click

from benchmarks.harness import count_traffic, measure_notes, run_suite
from benchmarks.page import TITLES, TRAFFIC_TITLES, write_rows, write_traffic

# No client may look for credentials or metadata off this machine.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", TF_CPP_MIN_LOG_LEVEL="3")


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice([*TITLES, *TRAFFIC_TITLES]))
def main(suites: tuple[str, ...]) -> None:
    """Run the suites that are named, or all, and write their sections of the performance page."""
    for suite in dict.fromkeys(suites or [*TITLES, *TRAFFIC_TITLES]):
        # A process each, so that no suite inherits another's threads and memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            if suite in TITLES:
                rows = process.submit(run_suite, suite).result()
                write_rows(suite, rows, process.submit(measure_notes, suite).result())
            if suite in TRAFFIC_TITLES:
                write_traffic(suite, process.submit(count_traffic, suite).result())


if __name__ == "__main__":
    main()
