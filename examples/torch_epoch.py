"""One shuffled epoch of PyTorch straight from a bucket: a linear fit of one feature to others.

python examples/torch_epoch.py "s3://bucket/trips-*" --inputs miles minutes --label fare
"""

import argparse
import functools

import torch
from torch.utils.data import DataLoader

import tfrecord_fs as tfr


def decode(inputs, label, payload):
    example = tfr.decode_example(payload)
    values = [value for name in inputs for value in example[name]]
    return torch.Tensor(values), torch.Tensor(example[label])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a file, glob or folder")
    parser.add_argument("--inputs", nargs="+", required=True, help="numeric features")
    parser.add_argument("--label", required=True, help="the number to predict")
    arguments = parser.parse_args()

    dataset = tfr.open_dataset(arguments.source)
    to_tensors = functools.partial(decode, arguments.inputs, arguments.label)
    epoch = dataset.shuffle(seed=0, epoch=0).map(to_tensors)
    model = torch.nn.Linear(len(epoch[0][0]), 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    seen, losses = 0, []
    for inputs, labels in DataLoader(epoch, batch_size=32, num_workers=2):
        loss = torch.nn.functional.mse_loss(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seen += len(labels)
        losses.append(loss.item())
    print(f"{seen:,} records; loss from {losses[0]:.3f} to {losses[-1]:.3f}")


if __name__ == "__main__":
    main()
