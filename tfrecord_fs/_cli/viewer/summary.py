"""Computes the statistics in the background, and gives the page their charts so far."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.wording import counted, human_size
from tfrecord_fs._cli.viewer.charts import Json, chart
from tfrecord_fs._cli.viewer.jobs import Job
from tfrecord_fs._cli.viewer.reader import Reader
from tfrecord_fs._datasets.html.record import PAYLOAD
from tfrecord_fs._shards.sources.fileset import FileSet

if TYPE_CHECKING:
    from tfrecord_fs._operations.statistics.results import Statistics

# A larger source is described by a sample, until the user asks for all of it.
_LARGEST_UNASKED, _SAMPLE_BYTES = 2048 * MIB, 256 * MIB
_LARGEST_SEARCHED = 64 * MIB  # Up to this size, a search for an unknown feature is quick.


class Summary:
    """The statistics of the whole source, which `job` computes once it is polled."""

    def __init__(self, reader: Reader, may_lack_files: bool) -> None:
        self._reader, self._may_lack_files = reader, may_lack_files
        self._latest: Statistics | None = None
        self._wants_all = reader.source.stored_bytes <= _LARGEST_UNASKED
        self.job = Job(lambda: reader.scan(self._compute))

    def report(self, declared: Sequence[str], retry: bool, wants_all: bool) -> Json:
        """The charts of the records that have been read. An error of the pass is raised."""
        if wants_all and not self._wants_all:
            self._wants_all = True
            self.job.forget()
        final = self.job.poll(retry)
        if (found := final or self._latest) is None:
            return {"done": False, "fraction": None, "extent": "", "charts": []}
        # A payload that is not an Example matches no filter, so it does not count as missing.
        examples = found.records - sum(x.present for x in found.features if x.feature == PAYLOAD)
        is_sample = final is not None and found.sampled
        columns = set(declared)
        extent = counted(found.records, "record")
        is_partial = self._may_lack_files or self._reader.damage
        whole = f"the {extent} found" if is_partial else f"all {extent}"
        return {
            "done": final is not None,
            "fraction": found.fraction,
            "extent": f"first {extent}" if found.sampled else whole,
            "rest": human_size(self._reader.source.stored_bytes) if is_sample else None,
            "charts": [chart(x, examples, columns) for x in found.features],
        }

    def feature_names(self) -> set[str] | None:
        """The names met so far, or None if they are incomplete and the source is small."""
        if not self.job.is_done and self._reader.source.stored_bytes <= _LARGEST_SEARCHED:
            return None
        return {x.feature for x in self._latest.features} if self._latest else set()

    def _compute(self, source: FileSet) -> "Statistics":
        from tfrecord_fs._operations.statistics.statistics import (
            compute_statistics,  # It needs an extra.
        )

        def note(statistics: "Statistics") -> None:
            self._latest = statistics

        limit = None if self._wants_all else _SAMPLE_BYTES // self._reader.record_bytes + 1
        self._latest = compute_statistics(source, limit=limit, on_progress=note)
        return self._latest
