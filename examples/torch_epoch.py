"""Trains a linear model in PyTorch straight from a bucket, and can go on from a checkpoint.

python examples/torch_epoch.py "s3://bucket/trips-*" --inputs miles minutes --label fare
"""

import argparse
import functools
import os

import torch
from torch.utils.data import DataLoader

import tfrecord_fs as tfr


def inputs_and_label(inputs, label, batch):
    columns = [batch[name].reshape(len(batch[name]), -1).float() for name in inputs]
    return torch.cat(columns, dim=1), batch[label].reshape(-1, 1).float()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a file, glob or folder")
    parser.add_argument("--inputs", nargs="+", required=True, help="numeric features")
    parser.add_argument("--label", required=True, help="the number to predict")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--checkpoint", help="a file to save to, and to go on from if it exists")
    parser.add_argument("--save-every", type=int, default=100, help="batches")
    arguments = parser.parse_args()

    pair = functools.partial(inputs_and_label, arguments.inputs, arguments.label)
    dataset, columns = tfr.open_dataset(arguments.source), [*arguments.inputs, arguments.label]
    loader = tfr.Loader(dataset, 32, batch_format="torch", columns=columns, collate_fn=pair)
    batches = DataLoader(loader.to_torch(), batch_size=None, num_workers=2, persistent_workers=True)
    model = torch.nn.Linear(next(iter(loader))[0].shape[1], 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    if arguments.checkpoint and os.path.exists(arguments.checkpoint):
        saved = torch.load(arguments.checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loader"])

    seen, losses = 0, []
    for epoch in range(loader.epoch, arguments.epochs):
        loader.set_epoch(epoch)
        for count, (inputs, labels) in enumerate(batches, 1):
            loss = torch.nn.functional.mse_loss(model(inputs), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            seen += len(labels)
            losses.append(loss.item())
            if arguments.checkpoint and count % arguments.save_every == 0:
                saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                saved["loader"] = loader.state_dict(batches=count)
                torch.save(saved, f"{arguments.checkpoint}.new")
                os.replace(f"{arguments.checkpoint}.new", arguments.checkpoint)
    trend = f"; loss from {losses[0]:.3f} to {losses[-1]:.3f}" if losses else ""
    print(f"{seen:,} records{trend}")


if __name__ == "__main__":
    main()
