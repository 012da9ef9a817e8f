"""MosaicML Streaming's side of the training suite, which runs in a process of its own.

Streaming needs an older NumPy. Usage: `write FOLDER` converts the suite's rows to its format, and
`read URL` prints the seconds that one shuffled epoch takes, and the sum of its ids and its floats.
"""

import json
import sys
import tempfile
import time
from unittest import mock

import numpy as np

# These parts import torchvision and transformers, which reading samples does not need.
for name in (
    *("streaming.multimodal", "streaming.text", "streaming.vision"),
    *("transformers.feature_extraction_utils", "transformers.tokenization_utils_base"),
):
    sys.modules[name] = mock.MagicMock()

from streaming import MDSWriter, StreamingDataset  # noqa: E402


def write(folder: str) -> None:
    values = np.load(f"{folder}.npy")
    columns = {"id": "int", "x": f"ndarray:float32:{values.shape[1]}"}
    with MDSWriter(out=folder, columns=columns, size_limit=values.nbytes // 30) as writer:
        for number, row in enumerate(values):
            writer.write({"id": number, "x": row})


def read(url: str) -> None:
    with tempfile.TemporaryDirectory() as local:
        start = time.perf_counter()
        samples = StreamingDataset(remote=url, local=local, shuffle=True, batch_size=256)
        ids = floats = 0
        for sample in samples:
            ids, floats = ids + sample["id"], floats + len(sample["x"])
        print(json.dumps([time.perf_counter() - start, ids, floats]))


if __name__ == "__main__":
    {"write": write, "read": read}[sys.argv[1]](sys.argv[2])
