"""Presents a dataset's first records as the HTML that a notebook shows."""

import base64
from collections.abc import Callable, Iterable
from importlib import resources
from typing import Any

import numpy as np

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.wording import counted
from tfrecord_fs._datasets.html import layouts
from tfrecord_fs._datasets.html.first_records import Found, NeedsIndexError, fetched, first_records
from tfrecord_fs._datasets.html.markup import Element, element, to_html
from tfrecord_fs._datasets.html.media import media_file
from tfrecord_fs._datasets.html.presenters import Presenter
from tfrecord_fs._datasets.html.record import Record, describe_error
from tfrecord_fs._datasets.html.values import Address
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._shards.sources.views import View

_RECORDS = 8
_MEDIA_BYTES = 2 * MIB  # The pictures and sounds are saved with the notebook.
_NEEDS_INDEX = (
    "Finding this view's first records needs an index, and showing a dataset builds none. "
    "They appear once it exists, as after dataset[0] or build_index."
)


class _Embedded:
    """Links that carry their files with them, until the notebook's allowance is used up."""

    def __init__(self) -> None:
        self._room = _MEDIA_BYTES
        self.notices: set[str] = set()

    def media(self, address: Address, value: Any, edge: int | None) -> str | None:
        try:
            file = media_file(value, edge)
        except (ImportError, ValueError) as error:
            self.notices.add(f"Some pictures are left out: {error}")
            return None
        if file is None or len(file.data) > self._room:
            self.notices.add("Some files are left out to keep the notebook small.")
            return None
        self._room -= len(file.data)
        return f"data:{file.content_type};base64,{base64.b64encode(file.data).decode()}"

    def download(self, address: Address) -> None:
        return None


def stylesheet() -> str:
    """The styles of the layouts. Each rule is limited to this package's own classes."""
    return resources.files(__package__).joinpath("records.css").read_text("utf-8")


def notebook_html(title: str, view: View, make_presenter: Callable[[], Presenter]) -> str:
    """The view's first records. Whatever goes wrong becomes a message below them."""
    records: list[Record] = []
    problem, length, shown = None, None, []
    try:
        presenter = make_presenter()
        for position, found in enumerate(_first(view)):
            records += presenter.records([position], [found])
        if None not in view.records.numbering.counts:
            length = view.length()
    except NeedsIndexError:
        problem = _NEEDS_INDEX
    except Exception as error:
        problem = describe_error(error)
    try:
        shown = _laid_out(records)
    except Exception as error:  # A function given to `map` can return any object.
        problem = describe_error(error)
    extent = _extent(len(records), length) if records or not problem else None
    heading = element("div.title", element("code", title), element("span.dim", extent))
    page = element("div.records", heading, shown, problem and element("p.notice", problem))
    return f"<style>{stylesheet()}</style>{to_html(page)}"


def _extent(shown: int, length: int | None) -> str:
    if length is None and shown:
        return f"first {shown} records" if shown > 1 else "first record"
    total = counted(length or 0, "record")
    return total if shown == (length or 0) else f"first {shown} of {total}"


def _first(view: View) -> Iterable[Found]:
    records = view.records
    if not isinstance(records, TFRecords):
        if None in records.numbering.counts:
            raise NeedsIndexError
        return fetched(records, view.resolve(np.arange(view.length(_RECORDS))))
    if not records.source.is_repeatable:
        raise ValueError("A pipe can be read only once, so its records are not shown.")
    return first_records(view, records, _RECORDS)


def _laid_out(records: list[Record]) -> list[Element]:
    """A gallery with the table folded below it, or only the table if there are no pictures."""
    if not records:
        return []
    links = _Embedded()
    if cover := layouts.cover_feature(records):
        parts = [layouts.gallery(records, cover, links, str)]
        summary = element("summary", "All features")
        parts.append(element("details", summary, layouts.table(records, links, str)))
    else:
        parts = [layouts.table(records, links, str)]
    messages = [*layouts.notices(records), *sorted(links.notices)]
    return [*parts, *(element("p.notice", message) for message in messages)]
