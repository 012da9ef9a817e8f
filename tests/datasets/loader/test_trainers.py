"""The loader under the real training libraries."""

import itertools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.datasets.loader.data import joined

HERE = Path(__file__).parent
ALL = list(range(120))


@pytest.fixture
def dataset(tmp_path):
    x = np.linspace(-1, 1, len(ALL), dtype=np.float32)
    tfr.write_table({"id": ALL, "x": x}, tmp_path / "train", build_index=True)
    return tfr.open_dataset(tmp_path / "train")


@pytest.mark.training
@pytest.mark.parametrize("name", ["lightning", "accelerate", "hugging_face"])
def test_two_ranks_see_each_record_once_in_each_of_two_different_epochs(dataset, tmp_path, name):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-P", HERE / "trainers.py", name, tmp_path]
    ranks = [
        subprocess.Popen(command, env=os.environ | shared | {"RANK": n, "LOCAL_RANK": n})
        for n in "01"
    ]
    try:
        assert [rank.wait(200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    seen = [json.loads((tmp_path / f"seen-{n}.json").read_text()) for n in range(2)]
    first, second = map(joined, zip(*seen, strict=True))
    assert sorted(first) == sorted(second) == ALL
    assert first != second


@pytest.mark.training
def test_accelerate_in_one_process_keeps_a_loaded_state(dataset):
    from accelerate import Accelerator
    from torch.utils.data import DataLoader

    saved, resumed = (tfr.Loader(dataset, 10, batch_format="torch") for _ in range(2))
    saved.set_epoch(3)
    taken = next(iter(saved))["id"].tolist()
    resumed.load_state_dict(saved.state_dict())
    batches = Accelerator(cpu=True).prepare(DataLoader(resumed.to_torch(), batch_size=None))
    assert sorted(taken + joined(x["id"].tolist() for x in batches)) == ALL
    assert (len(list(batches)), resumed.epoch) == (12, 4)
    with pytest.raises(ValueError, match=r"state_dict\(batches=n\)"):
        resumed.state_dict()


@pytest.mark.training
def test_torch_batches_are_tensors_and_lists_of_bytes(tmp_path):
    import torch

    tfr.write_table({"name": ["a", "b"], "tokens": [[1], [2, 3]]}, tmp_path / "a")
    (batch,) = tfr.Loader(tfr.open_dataset(tmp_path / "a"), batch_format="torch", shuffle=False)
    assert batch["name"] == [b"a", b"b"]
    assert torch.equal(batch["tokens"], torch.tensor([[1, 0], [2, 3]]))


@pytest.mark.training
def test_the_robot_example_learns_and_resumes():
    script = HERE.parents[2] / "examples/robot_steps.py"
    words = subprocess.check_output([sys.executable, script], text=True, timeout=200).split()
    assert words[:3] == ["60", "of", "60"]
    assert float(words[-1]) < 0.2 * float(words[-3])


@pytest.mark.training
def test_jax_learns_from_numpy_batches(dataset):
    import jax

    gradient = jax.jit(jax.grad(lambda weight, x: ((weight * x - 3 * x) ** 2).mean()))
    loader, weight = tfr.Loader(dataset, 10, batch_format="numpy", drop_last=True), 0.0
    for batch in itertools.chain(loader, loader):
        weight -= gradient(weight, batch["x"])
    assert weight == pytest.approx(3, abs=0.01)


@pytest.mark.tensorflow
def test_keras_fits_on_a_new_epoch_in_each_pass(dataset):
    import keras

    seen = []

    def pair(batch):
        seen.append(batch["id"].tolist())
        return batch["x"][:, None], 3 * batch["x"]

    batches = tfr.Loader(dataset, 10, batch_format="numpy", collate_fn=pair).to_tf()
    seen.clear()
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.3), "mse")
    assert model.fit(batches, epochs=2, shuffle=False, verbose=0).history["loss"][-1] < 0.05
    first, second = joined(seen[-24:-12]), joined(seen[-12:])
    assert sorted(first) == sorted(second) == ALL
    assert first != second


@pytest.mark.tensorflow
def test_to_tf_has_a_spec_and_a_cardinality(tmp_path):
    import tensorflow as tf

    tfr.write_table({"name": ["a"] * 5, "grid": np.ones((5, 4), np.float32)}, tmp_path / "a")
    described = {"name": tfr.tfds.Text(), "grid": tfr.tfds.Tensor((2, 2), "float32")}
    plain, fixed = (
        tfr.Loader(tfr.open_dataset(tmp_path / "a", features=x), 2).to_tf()
        for x in (None, described)
    )
    assert plain.element_spec == {
        "grid": tf.TensorSpec([None, None], tf.float32),
        "grid_length": tf.TensorSpec([None], tf.int64),
        "name": tf.TensorSpec([None], tf.string),
    }
    assert fixed.element_spec["grid"].shape.as_list() == [None, 2, 2]
    assert (plain.cardinality(), [len(x["name"]) for x in plain]) == (3, [2, 2, 1])
