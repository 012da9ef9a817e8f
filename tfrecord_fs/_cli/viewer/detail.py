"""Lays out one record whole, and one step of an episode."""

from tfrecord_fs._cli.viewer.episodes import stepped_names
from tfrecord_fs._datasets.html.layouts import feature_names, name_text, notices
from tfrecord_fs._datasets.html.markup import Content, Element, element
from tfrecord_fs._datasets.html.media import image_of
from tfrecord_fs._datasets.html.record import Record
from tfrecord_fs._datasets.html.values import DisplayLimits, Links, extent, first_leaf, show_feature

_ONE_PICTURE = DisplayLimits(edge=720, values=2000, media=1, characters=100_000, is_full=True)
_WHOLE = DisplayLimits(edge=200, values=2000, media=100, characters=100_000, is_full=True)
_STEP = DisplayLimits(edge=256, values=64, media=8, characters=2000, is_full=True)
# A record of very many features gives each less space, so that its page stays small.
_MANY_FEATURES = 200
_CROWDED = DisplayLimits(edge=96, values=20, media=1, characters=500, is_full=True)


def whole_record(record: Record, links: Links) -> Element:
    """Every feature that is not shown step by step."""
    rows = []
    for name in feature_names([record]):
        values = record.features[name]
        if name in record.hints.stepped and len(values):
            continue
        limits = _ONE_PICTURE if len(values) == 1 and image_of(values[0]) else _WHOLE
        limits = _CROWDED if len(record.features) > _MANY_FEATURES else limits
        size = element("div.dim", extent(values)) if len(values) > 1 else None
        rows.append(_row([name_text(name), size], show_feature(record, name, limits, links)))
    messages = notices([record])
    if not record.features:
        messages = [record.problem or "This record has no features."]
    return element("div", [element("p.notice", x) for x in messages], element("dl", rows))


def one_step(record: Record, step: int, links: Links) -> Element:
    """The step's pictures side by side, and then its other values."""
    pictures, rows = [], []
    for name in stepped_names(record):
        values = record.features[name]
        if step >= len(values):
            rows.append(_row(name_text(name), element("span.dim", f"ends after {len(values):,}")))
        elif image_of(first_leaf(values[step])):
            shown = show_feature(record, name, _STEP, links, step)
            pictures.append(element("figure", element("figcaption", name_text(name)), shown))
        else:
            shown = show_feature(record, name, _STEP, links, step)
            rows.append(_row(name_text(name), shown, name))
    return element("div", element("div.cameras", pictures), element("dl", rows))


def _row(name: Content, value: Content, plot: str | None = None) -> Element:
    """`plot` names the feature whose plots the page puts into the row."""
    return element("div", element("dt", name), element("dd", value), data_plot=plot)
