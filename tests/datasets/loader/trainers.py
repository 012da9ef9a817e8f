"""Small trainings as docs/training.md shows them. Each prints the ids that it saw in each epoch.

Run as `python trainers.py NAME FOLDER`, once for each rank.
"""

import json
import os
import sys

import torch
from torch.utils.data import DataLoader

import tfrecord_fs as tfr


def make(folder, **options):
    return tfr.Loader(tfr.open_dataset(f"{folder}/train"), 10, batch_format="torch", **options)


def lightning(folder):
    import lightning

    seen = [[], []]

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, _):
            seen[self.current_epoch] += batch["id"].tolist()
            return self.layer(batch["x"][:, None]).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", devices=2, strategy="ddp", **quiet)
    trainer.fit(Model(), DataLoader(make(folder).to_torch(), batch_size=None, num_workers=2))
    return seen


def accelerate(folder):
    from accelerate import Accelerator
    from accelerate.utils import send_to_device

    accelerator, model, seen = Accelerator(cpu=True), torch.nn.Linear(1, 1), [[], []]
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.01))
    batches = DataLoader(make(folder).to_torch(), batch_size=None, num_workers=2)
    try:
        next(iter(accelerator.prepare(DataLoader(make(folder).to_torch(), batch_size=None))))
        return "a prepared loader was not refused"
    except RuntimeError as error:
        assert "accelerator.prepare" in str(error)
    for ids in seen:
        for batch in batches:
            batch = send_to_device(batch, accelerator.device)
            accelerator.backward(model(batch["x"][:, None]).square().mean())
            optimizer.step()
            ids += batch["id"].tolist()
    return seen


def hugging_face(folder):
    from transformers import Trainer, TrainingArguments

    ids = []

    class Model(torch.nn.Linear):
        def forward(self, id, x):
            ids.extend(id.tolist())
            return {"loss": super().forward(x[:, None]).square().mean()}

    class LoaderTrainer(Trainer):
        def get_train_dataloader(self):
            return DataLoader(self.train_dataset, batch_size=None)

    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    arguments = TrainingArguments(f"{folder}/out", num_train_epochs=2, ddp_backend="gloo", **quiet)
    LoaderTrainer(Model(1, 1), arguments, train_dataset=make(folder).to_torch()).train()
    return [ids[: len(ids) // 2], ids[len(ids) // 2 :]]


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    with open(f"{folder}/seen-{os.environ['RANK']}.json", "w") as file:
        json.dump(globals()[name](folder), file)
