"""Finds the TensorFlow Datasets description that lies beside a source's shards, if any."""

from tfrecord_fs._base.errors import TFRecordError, holding_warnings
from tfrecord_fs._datasets.html.record import Presenter, describe_error
from tfrecord_fs._datasets.tfds.opening import chosen_features
from tfrecord_fs._datasets.tfds.presenting import tfds_presenter
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.tfds_folder import TfdsFolder


def find_presenter(source: FileSet) -> tuple[Presenter, list[str]]:
    """The presenter of the source's records, and any messages about their description."""
    first = source.files[0]
    is_split = source.counts is not None
    folders = {(file.store, file.path[: file.path.rfind("/") + 1]) for file in source.files}
    if not is_split and (len(folders) > 1 or ".tfrecord-" not in first.path):
        return Presenter(), []
    root = first.root if is_split else folders.pop()[1]
    try:
        with holding_warnings() as messages:
            features = chosen_features(TfdsFolder.read(first.store, root), None)
    except (FileNotFoundError, PermissionError):
        return Presenter(), []
    except (TFRecordError, ImportError) as error:
        return Presenter(), [f"The stored values are shown. {describe_error(error)}"]
    return tfds_presenter(features, with_undescribed=True), messages
