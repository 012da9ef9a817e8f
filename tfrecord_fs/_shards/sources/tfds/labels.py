"""The files beside features.json that hold the names of classes."""

from tfrecord_fs._base.errors import TFRecordError, warn
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.connectors.layout import class_labels
from tfrecord_fs._formats.connectors.leaves import Connector
from tfrecord_fs._shards.sources.tfds.folder import read_metadata
from tfrecord_fs._storage.store import Store


def _file_name(keys: tuple[str, ...]) -> str:
    return "-".join(key.replace("/", ".") for key in keys) + ".labels.txt"


def load_names(root: Connector, store: Store, folder: str) -> None:
    """Give each class label in a freshly parsed tree the names in its file, if it has one."""

    def read(path: str) -> bytes | OSError:
        try:
            return read_metadata(store, path)
        except (FileNotFoundError, PermissionError) as error:
            return error

    labels = list(class_labels(root))
    paths = [folder + _file_name(keys) for keys, _ in labels]
    for (_, label), path, data in zip(labels, paths, map_all(read, paths, 32), strict=True):
        url = store.label(path)
        if isinstance(data, PermissionError):  # A bucket that cannot be listed hides absence so.
            warn(f"{url}: it is missing or may not be read, so the classes have only numbers")
        if isinstance(data, OSError):
            continue
        try:
            names = _parse(data.decode())
        except UnicodeDecodeError as error:
            raise TFRecordError(f"{url}: the names of classes are not UTF-8 ({error})") from None
        if label.num_classes and label.num_classes != len(names):
            warn(f"{url}: it has {len(names):,} names for {label.num_classes:,} classes")
        label.given_names, label.num_classes = names, label.num_classes or len(names)


def label_files(root: Connector) -> dict[str, bytes]:
    """The name and the content of the file for each class label that has names."""
    files: dict[str, bytes] = {}
    owners: dict[str, list[str] | None] = {}
    for keys, label in class_labels(root):
        path, name, names = "/".join(keys), _file_name(keys), label.given_names
        if owners.setdefault(name, names) != names:
            raise ValueError(f"feature {path!r} and another would share the file {name}")
        for text in names or ():
            if not isinstance(text, str) or _parse(text) != [text]:
                raise ValueError(
                    f"feature {path!r}: the class name {text!r} cannot be stored; a name is one "
                    "line of text, with no space at its ends"
                )
        if names:
            files[name] = "".join(f"{text}\n" for text in names).encode()
    return files


def _parse(text: str) -> list[str]:
    lines = text.replace("\r", "\n").split("\n")
    return [name for line in lines if (name := line.strip())]
