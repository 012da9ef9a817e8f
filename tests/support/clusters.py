"""A Dask cluster of worker processes on loopback."""

import contextlib

# By default, an idle cluster wakes up a hundred times a second to watch itself.
QUIET = {
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "1s",
    "distributed.worker.profile.enabled": False,
}


@contextlib.contextmanager
def cluster_client(cache_home, workers=2):
    """Yields a client that is not Dask's default. Its workers cache indexes in `cache_home`."""
    import dask
    from distributed import Client, LocalCluster

    with (
        dask.config.set(QUIET),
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
