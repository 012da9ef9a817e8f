"""The dataset that `open_tfds` returns."""

from typing import Any

from tfrecord_fs._datasets.dataset.dataset import Dataset
from tfrecord_fs._formats.payload_format import ItemDecoder
from tfrecord_fs._shards.sources.views import View


class TfdsDataset(Dataset):
    """A `Dataset` of decoded examples. Create one with `open_tfds`.

    Args:
        view: The records to present.
        decoder: What makes their examples.
        info: The content of dataset_info.json.

    Attributes:
        info: The content of dataset_info.json, with the name, the version and the citation.

    Raises:
        SchemaError: On reading, a record does not fit its description.

    Example:
        >>> label = tfr.tfds.ClassLabel(names=["cat", "dog"])
        >>> _ = tfr.write_tfds({"train": [{"kind": "dog"}]}, "pets/1.0.0", features={"kind": label})
        >>> dataset = tfr.open_tfds("pets")
        >>> dataset.features["kind"].names[dataset[0]["kind"]], dataset.info["version"]
        ('dog', '1.0.0')
    """

    def __init__(self, view: View, decoder: ItemDecoder | None, info: dict[str, Any]) -> None:
        super().__init__(view, decoder)
        self.info = info
