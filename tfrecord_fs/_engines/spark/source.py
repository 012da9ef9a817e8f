"""The data source behind `spark.read.format(name)` and `frame.write.format(name)`."""

from collections.abc import Mapping
from typing import Any

from pyspark.sql.datasource import DataSource
from pyspark.sql.types import StructType

from tfrecord_fs._base.config import configure, settings
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._base.workers import Tuning
from tfrecord_fs._engines.cluster_scan import BLOCKSIZE, parse_blocksize, plan_for_workers
from tfrecord_fs._engines.spark.jobs import WarningRelay
from tfrecord_fs._engines.spark.options import reading_arguments, writing_arguments
from tfrecord_fs._engines.spark.reader import PlanReader
from tfrecord_fs._engines.spark.types import arrow_schema, spark_schema
from tfrecord_fs._engines.spark.writer import FormatWriter
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._writing.table_writer import TableWriter


class FormatSource(DataSource):
    """Spark runs these methods in Python processes beside the driver, which have no session."""

    access: Mapping[str, Any]  # the arguments that reach the stores
    tuning: Tuning
    relay: WarningRelay

    def schema(self) -> StructType:
        with configure(**self.tuning.changes), self.relay.relaying():
            self._query = self._opened(None)  # `reader` must see the same files and types.
            return spark_schema(self._query.schema().schema, self._query.source.files[0].url)

    def reader(self, schema: StructType) -> PlanReader:
        with configure(**self.tuning.changes), self.relay.relaying():
            # Spark sends this source along with every task, so the list of files is taken out.
            query = self.__dict__.pop("_query", None)
            if query is None or schema != spark_schema(query.schema().schema, ""):
                query = self._opened(schema)
            blocksize = reading_arguments(self.options).get("blocksize", BLOCKSIZE)
            plan = plan_for_workers(query, parse_blocksize(blocksize))
            plan = plan.prepare(lambda function, tasks: map_all(function, tasks, settings.threads))
            return PlanReader(plan, schema, query.source.files[0].url, self.tuning, self.relay)

    def writer(self, schema: StructType, overwrite: bool) -> FormatWriter:
        arguments = writing_arguments(self.options, overwrite)
        arguments |= {name: self.access[name] for name in ("storage_options", "filesystem")}
        with configure(**self.tuning.changes), self.relay.relaying():
            return FormatWriter(TableWriter.open(**arguments), schema, self.relay)

    def _opened(self, schema: StructType | None) -> Query:
        """The query of the options. A schema from the user also chooses the columns."""
        reading: Any = {**reading_arguments(self.options), **self.access}
        source = reading.pop("source")
        parse_blocksize(reading.pop("blocksize", None))
        if schema is not None:
            if "columns" in reading:
                raise ValueError("give a schema or the option columns, not both")
            reading["schema"] = arrow_schema(schema)
        return Query.open(source, reading)


def named_source(name: str, access: Mapping[str, Any], relay: WarningRelay) -> type[DataSource]:
    """A subclass that Spark pickles by value, and with it the credentials and the settings."""
    members = {"access": access, "tuning": Tuning.current(), "relay": relay}
    return type("TFRecordSource", (FormatSource,), {**members, "name": classmethod(lambda _: name)})
