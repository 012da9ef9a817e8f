"""Answers the page's questions about one source. Its methods block, and threads share it."""

import collections
import functools
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import NotSeekableError, TFRecordError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._base.wording import counted, human_size
from tfrecord_fs._cli.viewer.charts import Json
from tfrecord_fs._cli.viewer.covers import PAGE_RECORDS, Covers
from tfrecord_fs._cli.viewer.detail import one_step, whole_record
from tfrecord_fs._cli.viewer.downloads import ServerLinks
from tfrecord_fs._cli.viewer.episodes import step_count, stepped_names, with_steps
from tfrecord_fs._cli.viewer.jobs import Job
from tfrecord_fs._cli.viewer.notices import Notices
from tfrecord_fs._cli.viewer.plots import plots
from tfrecord_fs._cli.viewer.reader import Payload, Reader
from tfrecord_fs._cli.viewer.summary import Summary
from tfrecord_fs._datasets.html import layouts
from tfrecord_fs._datasets.html.first_records import Found
from tfrecord_fs._datasets.html.markup import Element, element
from tfrecord_fs._datasets.html.presenters import Presenter
from tfrecord_fs._datasets.html.record import Record, describe_error
from tfrecord_fs._shards.sources.fileset import FileSet

if TYPE_CHECKING:
    from tfrecord_fs._cli.viewer.matches import Matches

_KEPT_FILTERS, _KEPT_RECORDS = 4, 4
_LARGE_RECORD = MIB  # From this mean size on, the gallery looks for parts.


class Session:
    """Everything that the viewer learns of a source while it runs.

    Attributes:
        edition: It differs between sessions, so that the page can tell that the files changed.
    """

    def __init__(self, source: FileSet, name: str, notices: Notices, edition: int) -> None:
        if not source.is_repeatable:
            raise ValueError("a pipe can be read only once, so it cannot be viewed; save it first")
        self.source, self.edition, self._name, self._notices = source, edition, name, notices
        self._reader = Reader(source, notices)
        self._summary = Summary(self._reader, bool(notices.of_listing))
        self._links = ServerLinks(source.split, edition)
        self._covers: Covers | None = None
        self._first: dict[Payload, Record] = {}  # the first page, which `_open` has decoded
        self._columns: list[str] = []  # in the order in which pages have shown them
        self._filters: collections.OrderedDict[str, Matches] = collections.OrderedDict()
        self._lock = threading.Lock()
        # An episode is decoded once for all of its steps and pictures.
        self._present = functools.lru_cache(_KEPT_RECORDS)(lambda n, x: self._decode({n: x})[0])
        self._opening = Job(self._open)
        self._opening.start()  # The first page is read while the browser starts.

    def close(self) -> None:
        """Stop all background work."""
        jobs: list[Job[Any]] = [self._opening, self._reader.counting, self._summary.job]
        with self._lock:
            jobs += [matches.all for matches in self._filters.values()]
        for job in jobs:
            job.close()

    def page(self, where: str, start: int, layout: str) -> Json:
        """The records from the `start`th match on, as a gallery if they have pictures."""
        matches = self._matches(where)
        self._opening.result()
        covers = self._covers if layout != "table" and not self._reader.obstacle else None
        size = PAGE_RECORDS if covers else self._reader.page_size
        is_renumbered = self._reader.is_renumbered
        stop = start + size + 1  # One more record tells whether there is a next page.
        positions = matches.positions(start, stop) if matches else list(range(start, stop))
        if covers:
            positions = covers.existing(positions)
            records = covers.read(positions[:size])
        else:
            found = self._reader.read(positions)
            positions = [position for position in positions if position in found]
            records = self._decode({position: found[position] for position in positions[:size]})
        preceding = matches.positions(start - 1, start) if matches and start else [start - 1]
        names = layouts.feature_names(records) if covers else self._note_columns(records)
        cover = covers.name if covers else layouts.cover_feature(records)
        if is_gallery := cover is not None and layout != "table":
            links = ServerLinks(self.source.split, self.edition, covers is not None)
            content = layouts.gallery(records, cover or "", links, _link)
        else:
            content = layouts.table(records, self._links, _link, self._columns)
        return {
            "positions": positions[:size],
            "size": size,
            "renumbered": is_renumbered,
            "edition": self.edition,
            "total": self._count(matches) if start and not records else None,
            "preceding": preceding[0] if start and preceding else None,
            "following": positions[size] if len(positions) > size else None,
            "layout": "gallery" if is_gallery else "table",
            "pictures": cover is not None,
            "features": names,
            "content": content if records else None,
            "notices": layouts.notices(records),
        }

    def find(self, where: str, position: int) -> Json:
        """The start of the page of matches that begins at a record, or at the next match."""
        self._opening.result()
        matches = self._matches(where)
        return {"start": matches.count_before(position) if matches else position}

    def detail(self, position: int) -> Json:
        """One record whole, apart from its steps."""
        record = self.record(position)
        return {
            "content": whole_record(record, self._links),
            "steps": step_count(record),
            "plots": [(x, y) for x in stepped_names(record) if (y := plots(record.features[x]))],
        }

    def step(self, position: int, step: int) -> Json:
        record = self.record(position)
        if step >= (steps := step_count(record)):
            raise LookupError(f"Record {position:,} has {counted(steps, 'step')}.")
        return {"content": one_step(record, step, self._links)}

    def record(self, position: int) -> Record:
        return self._present(position, self.payload(position))

    def cover(self, position: int) -> Record:
        """A record as the gallery has it, which may be only its first frame."""
        self._opening.result()
        return self._covers.record(position) if self._covers else self.record(position)

    def payload(self, position: int) -> Payload:
        self._opening.result()
        if (payload := self._reader.read([position]).get(position)) is None:
            total = counted(self._reader.counting.result(), "record")
            raise LookupError(f"There is no record {position:,}: the source has {total}.")
        return payload

    def status(self, where: str, retry: bool) -> Json:
        """The source's name, and how far counting is. This waits for nothing."""
        reader, source = self._reader, self.source
        facts = [counted(len(source.files), "file"), human_size(source.stored_bytes)]
        status: Json = {"name": self._name, "split": source.split, "splits": source.splits}
        status["facts"] = facts
        status["notices"] = list(self._notices.messages)
        if not self._opening.is_done:
            return status
        with self._lock:
            matches = self._filters.get(where.strip())
        try:
            status["total"] = reader.counting.poll(retry)
            if matches and matches.has_begun and (found := matches.all.poll(retry)) is not None:
                status["matches"] = len(found)
        except Exception as error:
            status["error"] = describe_error(error)
        status["renumbered"] = reader.is_renumbered
        status["fraction"] = None if reader.obstacle else reader.indexed_fraction()
        status["notices"] = [*self._notices.messages, *self._damage_notices()]
        return status

    def statistics(self, retry: bool, wants_all: bool) -> Json:
        report = self._summary.report(self._opening.result().hints.declared, retry, wants_all)
        return report | {"renumbered": self._reader.is_renumbered}

    def _open(self) -> Presenter:
        """Read the first page and the description side by side, unless covers will do."""
        reader, counts = self._reader, self.source.counts
        find_presenter = functools.cache(self._find_presenter)
        known_bytes = self.source.stored_bytes // max(sum(counts), 1) if counts else 0
        if known_bytes >= _LARGE_RECORD and self._find_covers(find_presenter()):
            reader.open_unread(known_bytes)
            return find_presenter()
        steps: list[Callable[[], Any]] = [reader.open, find_presenter]
        first, presenter = map_all(lambda step: step(), steps, len(steps))
        # The columns have the same order whichever page is shown first.
        records = presenter.records(range(len(first)), first)
        self._first = dict(zip(first, records, strict=True))
        self._note_columns(records)
        if not counts and reader.record_bytes >= _LARGE_RECORD:
            reader.prefers_indexes = self._find_covers(presenter)
        return presenter

    def _find_covers(self, presenter: Presenter) -> bool:
        self._covers = Covers.find(self._reader.view, presenter)
        return self._covers is not None

    def _find_presenter(self) -> Presenter:
        source = self._reader.source
        try:
            with self._notices.collecting():
                self._warn_of_undecoded()
                return Presenter.of(source)
        except (TFRecordError, ImportError) as error:
            self._notices.add(f"The stored values are shown. {describe_error(error)}")
            return Presenter(source.description.format)

    def _warn_of_undecoded(self) -> None:
        description = self._reader.source.description
        if not description.is_raw:
            description.with_features(True).item_decoder()

    def _note_columns(self, records: list[Record]) -> list[str]:
        names = layouts.feature_names(records)
        with self._lock:
            self._columns = list(dict.fromkeys([*self._columns, *names]))
        return names

    def _decode(self, payloads: Mapping[int, Payload]) -> list[Record]:
        presenter, records = self._opening.result(), {}
        for n, payload in payloads.items():
            if not isinstance(payload, Found):
                records[n] = Record(n, {}, problem=f"This record is damaged. {payload}")
            elif (known := self._first.get(payload)) and known.position == n:
                records[n] = known
        rest = {n: x for n, x in payloads.items() if isinstance(x, Found) and n not in records}
        records.update(zip(rest, presenter.records(list(rest), list(rest.values())), strict=True))
        return [with_steps(records[n]) for n in payloads]

    def _count(self, matches: "Matches | None") -> int:
        return len(matches.all.result()) if matches else self._reader.counting.result()

    def _matches(self, where: str) -> "Matches | None":
        """The matches of a filter. Those of the last few are kept, and the scans of others stop."""
        if not (where := where.strip()):
            return None
        from tfrecord_fs._cli.viewer.matches import Matches  # Arrow would delay the first page.

        with self._lock:
            matches = self._filters.pop(where, None) or Matches(
                self._reader, where, self._summary.feature_names
            )
            self._filters[where] = matches
            dropped = len(self._filters) > _KEPT_FILTERS and self._filters.popitem(last=False)
        if dropped:
            dropped[1].all.close()
        return matches

    def _damage_notices(self) -> list[str]:
        obstacle = self._reader.obstacle
        found = [f"Could not be read: {message}" for message in list(self._reader.damage.values())]
        if self._reader.is_renumbered:
            found.append(
                "The damaged bytes are skipped, so the numbers here count the readable records. "
                "`tfrecord-fs verify` lists all damage, and `tfrecord-fs repair` saves the rest."
            )
        elif isinstance(obstacle, NotSeekableError):
            found.append(f"Each page is read from the start of the source. {obstacle}")
        return found


def _link(position: int) -> Element:
    return element("a.open", f"{position:,}", href=f"?record={position}", data_record=position)
