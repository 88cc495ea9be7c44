"""Tiny training runs, written as users would. Each adds the batches that it sees to a list, and saves every step.

Given a step, one resumes from that step's checkpoint. As a script it runs one of them under `torchrun`.
"""

import json
import os
import sys
import time
from pathlib import Path

import torch

import snapshot
from snapshot.integrations.torch import SnapshotLoader
from tests.trainers.launch import leave

COUNT, EPOCHS, KILLED_AFTER = 11, 3, 4
IS_DISTRIBUTED = "LOCAL_RANK" in os.environ


def dataset(count=COUNT):
    def row(i):
        return {"id": i, "input_ids": [i + 1] * (2 + i % 3)}

    return snapshot.SnapshotDataset(range(count), "cache", preprocess=row, fingerprint="1").materialize()


def augmented(row, rng):
    """Torch's global generator, as torchvision uses it, seeded from the element's own."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        return {**row, "noise": int(torch.randint(1000, ()))}


def loader(**options):
    defaults = {"shuffle": True, "batch_size": 2 if IS_DISTRIBUTED else 4, "pad": 0, "transform": augmented}
    return SnapshotLoader(dataset(), **defaults | options)


def seen_in(batch):
    numbers = (batch["input_ids"][:, 0] - 1).tolist()
    return list(map(list, zip(numbers, batch["noise"].tolist() if "noise" in batch else numbers)))


def Module(seen):
    import lightning

    class Tiny(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def training_step(self, batch, _):
            seen.append(seen_in(batch))
            return self.weight.sum()

        def validation_step(self, batch, _):
            pass

        def predict_step(self, batch, _):
            return seen_in(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Tiny()


def lightning_trainer(callbacks, **options):
    import lightning

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    processes = {"devices": 2, "strategy": "ddp"} if IS_DISTRIBUTED else {}
    return lightning.Trainer(max_epochs=EPOCHS, callbacks=callbacks, **quiet, **processes, **options)


def lightning(seen, step, when=(("every_n_train_steps", 1),), validation=None, **options):
    from lightning.pytorch.callbacks import ModelCheckpoint

    keep = ModelCheckpoint(
        "resumed" if step else "saved", "{step}", save_top_k=-1, enable_version_counter=False, **dict(when)
    )
    path = step and f"saved/step={step}.ckpt"
    lightning_trainer([keep]).fit(Module(seen), loader(**options), validation, ckpt_path=path)


def lightning_by_epoch(seen, step):
    lightning(seen, step, when=())


def lightning_validating(seen, step):
    lightning(seen, step, validation=loader(shuffle=False))


def _transformers(base, settings, seen, step, data, make_loader=None, **arguments):
    from transformers import GPT2Config, GPT2LMHeadModel

    class Watched(base):
        def compute_loss(self, model, inputs, **_):
            seen.append(seen_in(inputs))
            return model(inputs["input_ids"], labels=inputs["input_ids"]).loss

        def _load_optimizer_and_scheduler(self, _):
            """It decides no batch, and transformers 4 cannot load it on several CPU processes."""

        def get_train_dataloader(self):
            return make_loader(self) if make_loader else super().get_train_dataloader()

    model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=4, n_layer=1, n_head=1))
    chosen = settings(
        "resumed" if step else "saved",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=2 if IS_DISTRIBUTED else 4,
        save_steps=1,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        report_to=[],
        disable_tqdm=True,
    )
    Watched(model, args=chosen, train_dataset=data, **arguments).train(step and f"saved/checkpoint-{step}")


def trainer_with_loader(seen, step, **options):
    from transformers import Trainer, TrainingArguments

    batches = loader(**options)
    _transformers(Trainer, TrainingArguments, seen, step, batches.dataset, lambda _: batches)


def trainer_with_prepared_loader(seen, step, **options):
    from transformers import Trainer, TrainingArguments

    batches = loader(**options)
    _transformers(Trainer, TrainingArguments, seen, step, batches.dataset, lambda t: t.accelerator.prepare(batches))


def trainer_with_dataset(seen, step):
    from transformers import Trainer, TrainingArguments

    view = dataset().with_transform(lambda row: {"input_ids": row["input_ids"][:2]})
    _transformers(Trainer, TrainingArguments, seen, step, view)


def trl(seen, step):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast
    from trl import SFTConfig, SFTTrainer

    words = Tokenizer(models.WordLevel({str(i): i for i in range(16)}, "0"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="15", pad_token="0")
    _transformers(SFTTrainer, SFTConfig, seen, step, dataset().to_huggingface(), processing_class=tokenizer)


def accelerate_skipping(seen, step, **options):
    from accelerate import Accelerator

    batches = loader(**options)
    accelerator = Accelerator(cpu=True)
    batches = accelerator.prepare(batches)
    first, skipped = divmod(step or 0, len(batches))
    batches.set_epoch(first)
    for epoch in range(first, EPOCHS):
        for batch in accelerator.skip_first_batches(batches, skipped) if step and epoch == first else batches:
            seen.append(seen_in(batch))


def accelerate_as_in_the_guide(seen, step, **options):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    prepared = accelerator.prepare(loader(**options))
    first, skipped = divmod(step or 0, len(prepared))
    for epoch in range(first, EPOCHS):
        prepared.set_epoch(epoch)
        seen.extend(map(seen_in, accelerator.skip_first_batches(prepared, skipped if epoch == first else 0)))


def fabric(seen, step, **options):
    from lightning.fabric import Fabric

    fabric = Fabric(accelerator="cpu", **{"devices": 2, "strategy": "ddp"} if IS_DISTRIBUTED else {})
    fabric.launch()
    own = loader(**options)
    batches = fabric.setup_dataloaders(own)
    if step:
        fabric.load(f"step{step}.ckpt", {"data": own})
    for _ in range(own.epoch, EPOCHS):
        for batch in batches:
            seen.append(seen_in(batch))
            if not step:
                fabric.save(f"step{len(seen)}.ckpt", {"data": own})


def accelerate_stateful(seen, step, dispatches=None, **options):
    from accelerate import Accelerator, DataLoaderConfiguration

    batches = loader(**options)
    settings = DataLoaderConfiguration(use_stateful_dataloader=True, dispatch_batches=dispatches)
    accelerator = Accelerator(cpu=True, dataloader_config=settings)
    batches = accelerator.prepare(batches)
    if step:
        batches.load_state_dict(torch.load(f"state.{step}.{accelerator.process_index}"))
    for _ in range((step or 0) // len(batches), EPOCHS):
        for batch in batches:
            seen.append(seen_in(batch))
            if not step:
                torch.save(batches.state_dict(), f"state.{len(seen)}.{accelerator.process_index}")


class Stalling(list):
    """Waits to be killed when it is given the batch after the last checkpoint that is wanted."""

    def append(self, batch):
        if len(self) == KILLED_AFTER:
            write("killed", self)
            torch.distributed.barrier()
            Path(f"waiting.{os.getpid()}").touch()
            time.sleep(200)
        super().append(batch)


def write(name, seen):
    Path(f"{name}.{os.environ['RANK']}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    run = globals()[sys.argv[1]]
    if sys.argv[2] == "killed":
        run(Stalling(), None)
    for name, step in (("resumed", KILLED_AFTER), ("whole", None)):
        run(seen := [], step)
        write(name, seen)
    torch.distributed.barrier()
    leave()
