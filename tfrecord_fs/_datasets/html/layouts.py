"""Lays out some records as a table, or as a gallery of their pictures."""

import collections
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tfrecord_fs._base.wording import counted
from tfrecord_fs._datasets.html.boxes import describes_boxes
from tfrecord_fs._datasets.html.markup import Content, Element, element
from tfrecord_fs._datasets.html.media import image_of, sound_type
from tfrecord_fs._datasets.html.record import PAYLOAD, Raster, Record
from tfrecord_fs._datasets.html.text import as_text, shortened
from tfrecord_fs._datasets.html.values import DisplayLimits, Links, first_leaf, show_feature

# Gives a record's position as it is shown: as text in a notebook, and as a link in the viewer.
Heading: TypeAlias = Callable[[int], Content]

MOST_COLUMNS = 60
_CELL = DisplayLimits(edge=96, values=6, media=1, characters=160)
_COVER = DisplayLimits(edge=220, values=1, media=1, characters=40)
_CAPTION = DisplayLimits(edge=48, values=4, media=1, characters=80)
_CAPTION_LINES = 3
_USUAL_COVERS = ("image", "image/encoded")
_USUAL_CAPTIONS = ("label", "instruction", "caption", "text", "name")


def feature_names(records: Sequence[Record]) -> list[str]:
    """The features of any of the records. Those with pictures or sounds come first."""
    firsts = {
        name: first_leaf(values)
        for record in reversed(records)
        for name, values in record.features.items()
        if len(values)
    }
    numbers = {name: x.hints.column_number(name) for x in records for name in x.features}
    names = sorted(numbers, key=lambda x: (numbers[x] is None, numbers[x]))
    return sorted(names, key=lambda x: not (image_of(firsts.get(x)) or sound_type(firsts.get(x))))


def cover_feature(records: Sequence[Record]) -> str | None:
    """The feature that a gallery shows: the first with the most photos, else with most rasters."""
    found, photos = collections.Counter[str](), collections.Counter[str]()
    for record in records:
        for name, values in record.features.items():
            if image_of(first := first_leaf(values)):
                found[name] += 1
                photos[name] += not isinstance(first, Raster)
    return max(found, key=lambda x: (photos[x], found[x], x in _USUAL_COVERS), default=None)


def table(
    records: Sequence[Record], links: Links, heading: Heading, columns: Sequence[str] = ()
) -> Element:
    """A table that starts with `columns`. Those without a value go only if room is short."""
    own = dict.fromkeys(feature_names(records))
    names = list(dict.fromkeys([*columns, *own]))
    if len(names) > MOST_COLUMNS:
        names = [name for name in names if name in own]
    shown, hidden = names[:MOST_COLUMNS], names[MOST_COLUMNS:]
    titles = [element("th", name_text(name), scope="col") for name in shown]
    if hidden:
        titles.append(element("th.dim", f"and {counted(len(hidden), 'more feature')}"))

    def row(record: Record) -> Element:
        cells: Content = [
            element("td", show_feature(record, x, _CELL, links) if x in record.features else None)
            for x in shown
        ]
        if not record.features and record.problem:
            cells = element("td.problem", record.problem, colspan=max(len(titles), 1))
        return element("tr", element("th", heading(record.position), scope="row"), cells)

    head = element("thead", element("tr", element("th", "#", scope="col"), titles))
    return element("div.table", element("table", head, element("tbody", map(row, records))))


def gallery(records: Sequence[Record], cover: str, links: Links, heading: Heading) -> Element:
    captions = _caption_features(records)

    def card(record: Record) -> Element:
        if cover in record.features:
            picture = show_feature(record, cover, _COVER, links)
        else:
            picture = element("span.problem", record.problem or f"no {shortened(cover, 60)}")
        lines = [
            element(
                "div.line",
                element("span.dim", shortened(name.rpartition("/")[2], 30), title=name),
                show_feature(record, name, _CAPTION, links, _constant_step(record, name)),
            )
            for name in captions
            if name in record.features
        ]
        caption = element("div.caption", element("div.number", heading(record.position)), lines)
        return element("li.card", element("div.cover", picture), caption)

    return element("ul.gallery", map(card, records))


def notices(records: Sequence[Record]) -> list[str]:
    """What a reader should know of the records that are not shown as described."""
    found = []
    if other := [x for x in records if PAYLOAD in x.features and x.problem]:
        some = "These payloads" if len(other) == len(records) else "Some of these payloads"
        found.append(
            f"{some} are not {other[0].hints.payloads}, so each is shown whole, as {PAYLOAD}."
        )
    if failed := [x for x in records if x.problem and x.features and PAYLOAD not in x.features]:
        more = f" and {len(failed) - 1:,} more" if len(failed) > 1 else ""
        found.append(f"Record {failed[0].position:,}{more}: {failed[0].problem}")
    return found


def name_text(name: str) -> Content:
    """A feature's name, with its folders dimmed."""
    folders, slash, last = shortened(as_text(name) or '""', 200).rpartition("/")
    return [element("span.dim", folders + slash) if slash else None, element("span", last)]


def _caption_features(records: Sequence[Record]) -> list[str]:
    """The few features that best say what a picture shows: class labels, then usual names."""
    scores = {}
    for record in records:
        for name, values in record.features.items():
            first = first_leaf(values)
            if name in scores or (isinstance(first, bytes) and as_text(first) is None):
                continue
            if first is not None and not (image_of(first) or describes_boxes(record, name)):
                usual = (n for n, end in enumerate(_USUAL_CAPTIONS) if name.endswith(end))
                is_class = name in record.hints.class_names
                scores[name] = (not is_class, next(usual, len(_USUAL_CAPTIONS)), len(values) > 1)
    return sorted(scores, key=scores.__getitem__)[:_CAPTION_LINES]


def _constant_step(record: Record, name: str) -> int | None:
    """Step 0 for a text that an episode repeats in every step, such as its instruction."""
    values = record.features[name]
    is_text = isinstance(values, list) and all(isinstance(x, bytes | str) for x in values)
    return 0 if name.startswith("steps/") and is_text and len(set(values)) == 1 else None
