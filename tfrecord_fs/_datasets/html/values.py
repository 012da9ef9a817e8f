"""Presents the values of one feature: pictures with boxes, players, class names, numbers, text."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrecord_fs._base.wording import counted, human_size
from tfrecord_fs._datasets.html.boxes import boxes_of
from tfrecord_fs._datasets.html.markup import Content, Element, element
from tfrecord_fs._datasets.html.media import ASSUMED_RATE, MOST_PIXELS, Image, image_of, sound_type
from tfrecord_fs._datasets.html.overlays import (
    MOST_BOXES,
    box_legend,
    colour_of,
    drawn_boxes,
    raster_legend,
)
from tfrecord_fs._datasets.html.record import (
    NULL,
    PAYLOAD,
    Raster,
    Record,
    Samples,
    Spelled,
    Values,
    is_nested,
    stored_form,
)
from tfrecord_fs._datasets.html.text import (
    as_text,
    class_name,
    hex_dump,
    scalar_text,
    shortened,
)
from tfrecord_fs._datasets.html.wire import wire_lines
from tfrecord_fs._formats.media.content import content_of, printable_text

_EMPTY = Spelled("empty")


class Address(NamedTuple):
    """One value: its record, its feature, and its index at each depth of the feature's lists."""

    position: int
    feature: str
    indices: tuple[int, ...]


class Links(Protocol):
    """Says where a browser finds things. None means that it cannot have them."""

    def media(self, address: Address, value: Any, edge: int | None) -> str | None: ...
    def download(self, address: Address) -> str | None: ...


@dataclass(frozen=True)
class DisplayLimits:
    """How much of a feature is shown.

    Attributes:
        edge: The longer side of a picture, in CSS pixels.
        values: How many numbers or texts.
        media: How many pictures or sounds.
        characters: How much text, for all the values together.
        is_full: Whether pictures are the stored files, and unknown bytes are spelled out.
    """

    edge: int
    values: int
    media: int
    characters: int
    is_full: bool = False


def _leaves(
    values: Values, indices: tuple[int, ...] = (), marks_empty: bool = False
) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Each value inside nested lists and arrays, with its indices. An empty list may be marked."""
    if not is_nested(values):
        yield indices, values
    elif marks_empty and not len(values):
        yield (*indices, 0), _EMPTY
    elif marks_empty or isinstance(values, list) or values.size:
        for index, value in enumerate(values):
            yield from _leaves(value, (*indices, index), marks_empty)


def first_leaf(values: Values) -> Any:
    """The first value that is not null, or else a null, or None if there is no value."""
    first = None
    for _, first in _leaves(values):
        if first is not NULL:
            break
    return first


def extent(values: Values) -> str:
    """The shape of an array, or the length of a list."""
    if isinstance(values, np.ndarray) and values.ndim > 1:
        return " \N{MULTIPLICATION SIGN} ".join(f"{size:,}" for size in values.shape)
    return counted(len(values), "list" if len(values) and is_nested(values[0]) else "value")


def show_feature(
    record: Record, name: str, limits: DisplayLimits, links: Links, step: int | None = None
) -> Element:
    """A feature's values, or those of one step, abbreviated to fit the limits."""
    values, indices = record.features[name], ()
    if step is not None:
        values, indices = values[step], (step,)  # type: ignore[assignment]
    first = first_leaf(values)
    if first is None:
        return element("span.dim", "empty")
    is_media = image_of(first) or sound_type(first)
    is_binary = isinstance(first, bytes) and _text_of(name, first) is None
    is_text = isinstance(first, bytes | str) and not (is_media or is_binary)
    limit = limits.media if is_media or is_binary else limits.values
    shown = list(itertools.islice(_leaves(values, indices, marks_empty=True), limit + 1))
    is_cut, shown = len(shown) > limit, shown[:limit]
    length = max(limits.characters // len(shown), 24)
    parts: list[Content] = []
    for n, (at, value) in enumerate(shown):
        if n and (is_media or is_binary or record.hints.class_names.get(name)):
            parts.append(" ")
        elif n:
            starts_row = at[:-1] != shown[n - 1][0][:-1]
            parts.append(
                element("span.dim", (";\n" if limits.is_full else "; ") if starts_row else ", ")
            )
        address = Address(record.position, name, at)
        content = _show_value(record, address, value, limits, length, links)
        is_item = is_text and len(shown) > 1 and isinstance(value, bytes | str)
        parts.append(element("bdi.item", content) if is_item else content)
    if is_cut:
        note = f"… {extent(values)}"
        if is_media:
            note = counted(sum(1 for _ in _leaves(values)), "image" if image_of(first) else "sound")
        parts += [" ", element("span.more", note)]
        # The link comes first, since the end of many values has to be scrolled to.
        if link := _download(
            Address(record.position, name, indices), limits, links, "download all"
        ):
            parts.insert(0, element("span.all", link))
    kind = "media" if is_media else "text" if isinstance(first, bytes | str) else "numbers"
    return element(f"span.{kind}", parts, dir="auto" if is_text and len(shown) == 1 else None)


def _text_of(feature: str, value: bytes | str) -> str | None:
    """A whole payload with any control character is more likely a message than a text."""
    is_payload = feature == PAYLOAD and isinstance(value, bytes)
    return None if is_payload and printable_text(value) is None else as_text(value)  # type: ignore[arg-type]


def _show_value(
    record: Record, address: Address, value: Any, limits: DisplayLimits, length: int, links: Links
) -> Content:
    if image := image_of(value):
        return _picture(record, address, value, image, limits, links)
    if sound_type(value):
        return _player(address, value, limits, links)
    if name := class_name(value, record.hints.class_names.get(address.feature, ())):
        number = element("span.dim", f" {value}")
        return element(f"span.label.c{colour_of(int(value))}", shortened(name, length), number)
    if value is NULL or value is _EMPTY:
        return element("span.dim", value.text)
    if not isinstance(value, bytes | str):
        return scalar_text(value, 80)
    text = _text_of(address.feature, value)
    if text is None:
        assert isinstance(value, bytes)
        return _binary(address, value, limits, links)
    if len(text) <= length:
        return text or element("span.dim", '""')
    rest = element("span.more", counted(len(text), "character"))
    return [shortened(text, length), " ", rest, _download(address, limits, links, "download")]


def _picture(
    record: Record, address: Address, value: Any, image: Image, limits: DisplayLimits, links: Links
) -> Element:
    facts = f"{image.width:,} \N{MULTIPLICATION SIGN} {image.height:,} "
    stored = stored_form(value)
    if image.format != "pixels":
        facts += f"{image.format.upper()}, {human_size(len(stored))}"
    else:
        facts += "pixels" if isinstance(stored, bytes) else f"pixels of {stored.dtype}"
    is_safe = image.width * image.height <= MOST_PIXELS
    url = links.media(address, value, None if limits.is_full else limits.edge) if is_safe else None
    download = _download(address, limits, links, "download")
    if url is None:
        return element("span.blob", facts, None if is_safe else ", too large to show", download)
    longer = max(image.width, image.height)
    scale = min(limits.edge / longer, 8)
    width, height = (max(round(scale * side), 1) for side in (image.width, image.height))
    tag = "img.coarse" if scale >= 2 else "img"
    alt = f"{address.feature}: {facts}"
    sizes = {"width": width, "height": height, "data_size": f"{image.width} {image.height}"}
    picture = element(tag, src=url, alt=alt, title=alt, **sizes, loading="lazy")
    boxes = boxes_of(record, address.feature, image.width, image.height)
    frame = element("span.picture", picture, drawn_boxes(boxes, width, height))
    if len(boxes) > MOST_BOXES:
        facts += f", with {MOST_BOXES} of {len(boxes):,} boxes"
    elif not limits.is_full:
        return frame
    legends = [box_legend(boxes)] if limits.is_full else []
    if limits.is_full and isinstance(value, Raster):
        legends.append(raster_legend(value, record.hints.class_names.get(address.feature, ())))
    return element("span.figure", frame, legends, element("span.dim", facts, download))


def _player(address: Address, value: Any, limits: DisplayLimits, links: Links) -> Element:
    if not isinstance(value, Samples):
        facts = f"{content_of(value).name}, {human_size(len(value))}"
    elif value.rate:
        facts = f"{len(value.stored) / value.rate:.1f} s at {value.rate:,} Hz"
    else:
        facts = f"{counted(len(value.stored), 'sample')}, played at {ASSUMED_RATE:,} Hz"
    url = links.media(address, value, None)
    player = url and element("audio", src=url, controls="", preload="none", aria_label=facts)
    download = _download(address, limits, links, "download")
    return element("span.figure", player, element("span.dim", facts, download))


def _binary(address: Address, data: bytes, limits: DisplayLimits, links: Links) -> Content:
    """Bytes of no known format. A payload that is not an Example is often another message."""
    lines = wire_lines(data, limits.values) if address.feature == PAYLOAD else None
    facts = f"{'protobuf' if lines else _format_name(data)}, {human_size(len(data))}"
    blob = element("span.blob", facts, _download(address, limits, links, "download"))
    if limits.is_full:
        dump = hex_dump(data[:256]) + "\n…" * (len(data) > 256)
        return [blob, element("pre", "\n".join(lines) if lines else dump)]
    start = " ".join(line.strip() for line in lines) if lines else shortened(data[:23].hex(" "), 23)
    return [blob, " ", element("code", shortened(start, limits.characters))]


def _format_name(data: bytes) -> str:
    content = content_of(data)
    if content.family == "image" and content.name not in ("TIFF", "AVIF"):
        return f"damaged {content.name}"  # Its header could not be read.
    return "binary" if content.family == "text" else content.name


def _download(address: Address, limits: DisplayLimits, links: Links, text: str) -> Content:
    url = links.download(address) if limits.is_full else None
    return url and [" ", element("a", text, href=url, download="")]
