"""A test with the `client` fixture computes on two worker processes. Others use threads."""

import pytest

from tests.support.clusters import cluster_client


@pytest.fixture(scope="package")
def running(tmp_path_factory):
    with cluster_client(tmp_path_factory.mktemp("workers")) as client:
        yield client


@pytest.fixture
def client(running):
    running.wait_for_workers(2, timeout=120)
    with running.as_current():
        yield running
