"""Jobs in other people's frameworks. Each prints its losses. With $FAULT, rank 1 goes wrong at step 2."""

import os

import ranks
import torch
import torch.distributed as dist
from torch import nn

FAULT = os.environ.get("FAULT")


def as_if_launched(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", GROUP_RANK="0")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="1", TORCHELASTIC_RUN_ID="test")
    torch.manual_seed(0)


def show(rank, value):
    print(f"loss on rank {rank}: {float(value)!r}")


def lightning(rank):
    import lightning
    import torchmetrics

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 2)
            self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=2)

        def training_step(self, batch, index):
            scores, labels = self.layer(batch), (batch[:, 0] > 0).long()
            loss = nn.functional.cross_entropy(scores, labels)
            self.log("loss", loss, sync_dist=True, on_epoch=True)
            if FAULT == "fixed":
                import rankwatch

                values = {"hard_examples": 1.0} if (rank, index) == (1, 2) else {}
                self.log_dict(rankwatch.reduce_dict(values, on_missing="present"))
            elif FAULT and (rank, index) == (1, 2):
                self.log("hard_examples", 1.0, sync_dist=True, on_epoch=FAULT == "epoch", on_step=FAULT == "step")
            self.log("confidence", scores.max(), sync_dist=True, on_epoch=True)
            if rank == 0:
                self.log("only_here", 1.0, rank_zero_only=True)
            self.accuracy(scores, labels)
            self.log("accuracy", self.accuracy, on_epoch=True)
            show(rank, loss.detach())
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    as_if_launched(rank)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, enable_progress_bar=False)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(16, 4), batch_size=2))


def torchmetrics(rank):
    import torchmetrics

    metrics = torchmetrics.MetricCollection(
        {"error": torchmetrics.MeanSquaredError(), "spearman": torchmetrics.SpearmanCorrCoef()}
    )
    for _ in range(1 + rank):
        metrics.update(torch.randn(5 + rank), torch.randn(5 + rank))
    for value in metrics.compute().values():
        show(rank, value)


def accelerate(rank):
    import accelerate
    import transformers

    as_if_launched(rank)
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    config = transformers.GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    loader = torch.utils.data.DataLoader(torch.randint(50, (18, 8)), batch_size=2, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
    for tokens in loader:
        with accelerator.accumulate(model):
            loss = model(input_ids=tokens, labels=tokens).loss
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        show(rank, accelerator.reduce({"loss": loss.detach()}, "mean")["loss"])
        accelerator.gather_for_metrics(tokens)


def torchvision(rank):
    import torchvision
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    backbone = nn.Conv2d(3, 8, 8, stride=8)
    backbone.out_channels = 8
    detector = torchvision.models.detection.FasterRCNN(
        backbone,
        3,
        min_size=32,
        max_size=32,
        rpn_anchor_generator=AnchorGenerator(((16,),), ((1.0,),)),
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 2, 1),
    )
    model = nn.parallel.DistributedDataParallel(detector)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(3):
        count = 0 if (rank, step) == (1, 1) else 1
        target = {"boxes": torch.tensor([[4.0, 4, 20, 20]])[:count], "labels": torch.ones(count, dtype=torch.int64)}
        losses = model([torch.rand(3, 32, 32)], [target])
        optimizer.zero_grad()
        sum(losses.values()).backward()
        optimizer.step()
        for value in losses.values():
            dist.all_reduce(value.detach())
            show(rank, value.detach())


def mmengine(rank):
    from mmengine.dist import all_reduce_dict
    from mmengine.model import BaseModel, MMDistributedDataParallel
    from mmengine.runner import Runner
    from mmengine.structures import BaseDataElement, InstanceData

    class DataSample(BaseDataElement):
        gt_instances = property(
            lambda self: self._gt_instances, lambda self, value: self.set_field(value, "_gt_instances")
        )

    class Model(BaseModel):
        def __init__(self):
            super().__init__()
            self.cls_head, self.bbox_head = nn.Linear(4, 2), nn.Linear(4, 4)

        def forward(self, inputs, data_samples, mode):
            features, boxes = inputs[0], data_samples[0].gt_instances.bboxes
            losses = {"loss_cls": self.cls_head(features).square().mean()}
            if len(boxes):
                losses["loss_bbox"] = (self.bbox_head(features) - boxes).abs().mean()
            if FAULT == "logged":
                all_reduce_dict({name: loss.detach() for name, loss in losses.items()})
            show(rank, sum(losses.values()).detach())
            return losses

    def sample(index):
        element = DataSample(metainfo={"img_path": f"train/{index}.jpg"})
        element.gt_instances = InstanceData(bboxes=torch.ones(0 if FAULT and index == 5 else 2, 4))
        return {"inputs": torch.randn(4), "data_samples": element}

    as_if_launched(rank)
    loader = {"dataset": [sample(index) for index in range(10)], "batch_size": 1}
    Runner(
        # The runner would wrap the model for a GPU.
        MMDistributedDataParallel(Model()),
        work_dir="work",
        launcher="pytorch",
        env_cfg={"dist_cfg": {"backend": "gloo"}},
        randomness={"seed": 0},
        log_level="ERROR",
        train_dataloader={
            **loader,
            "sampler": {"type": "DefaultSampler", "shuffle": False},
            "collate_fn": {"type": "pseudo_collate"},
        },
        train_cfg={"by_epoch": True, "max_epochs": 1},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.01}},
    ).train()


ranks.main(globals())
