"""Usage: trainers.py FRAMEWORK FAULT

Rank 0 alone saves, evaluates or logs, or rank 1 alone stops or skips a module. With the fault `fixed`, the job has all
of these, each with the fix that rankwatch prints for it.
"""

import os
import sys

import ranks
import torch
import torch.distributed as dist
from torch import nn

import rankwatch

FRAMEWORK, FAULT = sys.argv[1:]
FIXED = FAULT == "fixed"
SHARDED = FRAMEWORK in ("transformers_fsdp", "deepspeed")


def alone(fault, step):
    return FAULT in (fault, "fixed") and (dist.get_rank(), step) == (1, 4 if fault == "stop" else 2)


def agreed(flag):
    return rankwatch.reduce_dict({"flag": float(flag)})["flag"] > 0 if FIXED else flag


class Block(nn.Linear):
    pass


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.text, self.audio, self.out = Block(4, 4), Block(4, 8), Block(4, 2)
        self.steps = 0

    def forward(self, inputs, labels=None):
        has_sound = not alone("skip", self.steps)
        self.steps += 1
        hidden = self.text(inputs)
        if has_sound:
            hidden = hidden + self.audio(inputs)[:, :4]
        elif FIXED and SHARDED:
            hidden = hidden + 0 * self.audio(inputs.detach()).sum()
        loss = self.out(hidden).square().mean()
        return {"loss": loss + rankwatch.zero_loss(self) if FIXED and not SHARDED else loss}


def lightning(rank):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch, index):
            if rank == 0 and FAULT in ("log", "fixed"):
                self.log("rate", 0.1, sync_dist=not FIXED, rank_zero_only=FIXED)
            return self.net(batch)["loss"]

        def on_train_batch_end(self, outputs, batch, index):
            if index == 1 and FAULT == "save" and rank == 0:
                self.trainer.save_checkpoint("last.ckpt")
            if index == 1 and FIXED:
                self.trainer.save_checkpoint("last.ckpt")
            if agreed(alone("stop", index)):
                self.trainer.should_stop = True

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, enable_progress_bar=False)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=2))


def transformers(rank, **options):
    import transformers

    def save():
        trainer.save_model() if SHARDED else trainer._save_checkpoint(trainer.model, None)

    class Callback(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 1 and FIXED:
                save()
            if state.global_step == 1 and FAULT == "save" and rank == 0:
                save()  # of Transformers
            if agreed(alone("stop", state.global_step)):
                control.should_training_stop = True

    data = [{"inputs": torch.randn(4, device="cpu"), "labels": 0} for _ in range(32)]
    arguments = transformers.TrainingArguments(
        "work",
        use_cpu=ranks.BACKEND == "gloo",
        ddp_backend=ranks.BACKEND,
        per_device_train_batch_size=2,
        num_train_epochs=1,
        ddp_find_unused_parameters=False,
        dataloader_pin_memory=False,
        disable_tqdm=True,
        optim="sgd",
        **options,
    )
    trainer = transformers.Trainer(Net(), arguments, train_dataset=data, eval_dataset=data[:8], callbacks=[Callback()])
    trainer.train()
    if FIXED:
        trainer.evaluate()
    if FAULT == "evaluate" and rank == 0:
        trainer.evaluate()  # alone


def transformers_fsdp(rank):
    torch.set_default_device("cpu")
    transformers(rank, fsdp=True, fsdp_config={"transformer_layer_cls_to_wrap": ["Block"]})


def deepspeed(rank):
    import deepspeed

    net = Net()
    zero = {"stage": 3, "stage3_param_persistence_threshold": 0, "stage3_prefetch_bucket_size": 0}
    config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": zero, "zero_allow_untested_optimizer": True}
    engine, *_ = deepspeed.initialize(model=net, optimizer=torch.optim.SGD(net.parameters(), lr=0.1), config=config)
    for step in range(8):
        loss = engine(torch.randn(2, 4) + rank)["loss"]
        engine.backward(loss)
        engine.step()
        if step == 1 and FAULT == "save" and rank == 0:
            engine.save_checkpoint("work")
        if step == 1 and FIXED:
            engine.save_checkpoint("work")
        stop = loss.item() < (1e9 if alone("stop", step) else 0)
        stop = agreed(stop)
        if stop:
            break


def main(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", GROUP_RANK="0")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="1", TORCHELASTIC_RUN_ID="test")
    torch.manual_seed(0)
    globals()[FRAMEWORK](rank)


ranks.run(main)
