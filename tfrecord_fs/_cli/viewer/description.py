"""Turns a source's description into the presenter of its records."""

from tfrecord_fs._base.errors import TFRecordError, holding_warnings
from tfrecord_fs._datasets.html.described import tfds_presenter
from tfrecord_fs._datasets.html.record import Presenter, describe_error
from tfrecord_fs._shards.sources.fileset import FileSet


def find_presenter(source: FileSet) -> tuple[Presenter, list[str]]:
    """The presenter of the source's records, and any messages about their description."""
    try:
        with holding_warnings() as messages:
            source.description.with_features(True).item_decoder()  # It warns of what is undecoded.
            features = source.description.connectors
    except (TFRecordError, ImportError) as error:
        return Presenter(), [f"The stored values are shown. {describe_error(error)}"]
    presenter = Presenter() if features is None else tfds_presenter(features, with_undescribed=True)
    return presenter, messages
