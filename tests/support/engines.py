"""Ray and Spark on this machine's loopback, set up to contact nothing else."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock


@contextlib.contextmanager
def local_ray(cpus=2):
    """Starts Ray, and yields the folder that has its logs. Ray must not have been imported yet.

    Even with usage statistics off, Ray asks the clouds' metadata addresses where it runs, unless
    the home folder has a cluster configuration. It asks them about any TPU that it detects, and
    finds its own address by a route to a public name server, unless clusters are turned off.
    """
    # The folder's path is short, since Ray's Unix sockets are inside it.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = {
            "HOME": home,
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_ENABLE_AUTO_CONNECT": "0",  # No later call may start Ray without all this.
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
            "RAY_worker_niceness": "0",  # By default workers give way to every other process.
            "RAY_raylet_start_wait_time_s": "120",
        }
        with mock.patch.dict(os.environ, environment):
            import ray
            from ray._private import ray_constants

            assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before it was set up"
            try:
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=0,
                    resources={"TPU": 0},
                    include_dashboard=False,
                    object_store_memory=1 << 30,
                    _temp_dir=home,
                    _system_config={"agent_register_timeout_ms": 120_000},
                )
                yield Path(home, "session_latest", "logs")
            finally:
                ray.shutdown()


@contextlib.contextmanager
def local_spark(settings=None, cpus=2):
    """Starts Spark with no UI, and yields its session. A task gets two attempts."""
    environment = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_DRIVER_PYTHON": sys.executable,
    }
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, environment):
        from pyspark import SparkContext
        from pyspark.sql import SparkSession

        settings = {
            "spark.master": f"local[{cpus},2]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.local.dir": scratch,
            "spark.sql.warehouse.dir": f"{scratch}/warehouse",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.shuffle.partitions": str(cpus),
            **(settings or {}),
        }
        session = SparkSession.builder.config(map=settings).getOrCreate()
        java = SparkContext._gateway.proc
        try:
            yield session
        finally:
            session.stop()
            java.stdin.close()  # The Java process ends when its input does.
            java.wait(60)


@contextlib.contextmanager
def spark_on_two_hosts(settings):
    """Spark with an executor on each of two loopback addresses, which speculation needs."""
    import pyspark

    master = {"spark.master": "local-cluster[0,1,1024]", "spark.locality.wait": "0"}
    with local_spark(master | settings) as session, contextlib.ExitStack() as exits:
        context, scratch = session.sparkContext, session.conf.get("spark.local.dir")
        driver = f"spark://CoarseGrainedScheduler@127.0.0.1:{session.conf.get('spark.driver.port')}"
        for number in (1, 2):
            command = [
                Path(pyspark.__file__).parent / "bin/spark-class",
                "org.apache.spark.executor.CoarseGrainedExecutorBackend",
                *("--driver-url", driver, "--app-id", context.applicationId, "--cores", "1"),
                *("--executor-id", str(number), "--hostname", f"127.0.0.{number}"),
            ]
            executor = exits.enter_context(subprocess.Popen(command, cwd=scratch))
            exits.callback(executor.terminate)
        yield session
