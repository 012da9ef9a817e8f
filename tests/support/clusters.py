"""A Dask cluster of worker processes on loopback."""

import contextlib


@contextlib.contextmanager
def cluster_client(cache_home, workers=2):
    """Yields a client that is not Dask's default. Its workers cache indexes in `cache_home`."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=None,
            env={"XDG_CACHE_HOME": str(cache_home)},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
