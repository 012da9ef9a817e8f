"""Train a policy on the steps of two RLDS data sets, on two ranks, and resume half way.

    python examples/robot_steps.py

It needs PyTorch and the extras `tfds` and `sql`, and makes its own data in a temporary folder.
"""

import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import tfrecord_fs as tfr

WINDOW = {"observation": [-1, 0], "action": range(4)}


def write_episodes(folder: Path, count: int) -> None:
    """Each action is told by the brightness of the frame. Every fourth episode is a failure."""
    rng = np.random.default_rng(count)

    def episode(number: int) -> dict:
        levels = rng.integers(0, 256, rng.integers(8, 20))
        frames = [np.full((8, 8, 3), level, np.uint8) for level in levels]
        actions = np.outer(levels, [1, -2]).astype(np.float32)
        steps = {"observation": {"image": frames}, "action": actions}
        return {"steps": steps, "outcome": "success" if number % 4 else "failure"}

    step = {
        "observation": {"image": tfr.tfds.Image(shape=(8, 8, 3))},
        "action": tfr.tfds.Tensor((2,), "float32"),
    }
    features = {"steps": tfr.tfds.Dataset(step), "outcome": tfr.tfds.Text()}
    episodes = map(episode, range(count))
    tfr.write_tfds({"train": episodes}, folder / "1.0.0", features=features, index_parts=True)


def make_loader(folder: Path) -> tfr.Loader:
    sets = [tfr.open_tfds(folder / name).filter("outcome = 'success'") for name in ("arm", "hand")]
    steps = tfr.mix([episodes.steps(WINDOW) for episodes in sets], weights=[2, 1], length=960)
    action = steps.statistics(["action"])["action"]

    def prepare(step: dict, rng: np.random.Generator) -> dict:
        pixels = step["observation"]["image"] / np.float32(255) + np.float32(rng.normal(0, 0.01))
        normal = ((step["action"] - action["mean"]) / action["std"]).astype(np.float32)
        return {"pixels": pixels, "action": normal, "is_pad": step["action_is_pad"]}

    return tfr.Loader(steps, batch_size=8, batch_format="torch", transform=prepare)


def train(rank: int, folder: Path) -> None:
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    policy = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    optimizer, losses = torch.optim.Adam(policy.parameters(), 0.2), []

    def learn(batch: dict) -> None:
        guess = policy(batch["pixels"].mean(dim=(2, 3, 4)))
        errors = (guess - batch["action"][:, 0]) ** 2
        loss = errors[~batch["is_pad"][:, 0]].mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    loader = make_loader(folder)
    for batch in itertools.islice(loader, 25):
        learn(batch)
    state = loader.state_dict()  # It is the same on both ranks, and belongs in the checkpoint.

    resumed = make_loader(folder)
    resumed.load_state_dict(state)
    for batch in resumed:
        learn(batch)
    if rank == 0:
        print(f"{len(losses)} of {len(loader)} batches; loss {losses[0]:.2f} to {losses[-1]:.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if os.uname().sysname == "Linux" else "lo0")
    with tempfile.TemporaryDirectory() as name:
        write_episodes(Path(name, "arm"), 40)
        write_episodes(Path(name, "hand"), 12)
        torch.multiprocessing.spawn(train, (Path(name),), nprocs=2)
