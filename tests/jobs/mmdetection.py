"""mmdetection 3 trains a small detector on generated COCO files, in which one image has no objects.

The first argument names a detector. With FAULT its head returns early for that image. FIX has the lines of code from
a report's advice, which the head then runs first. EMPTY lists other images to be the empty ones.
"""

import hashlib
import json
import os
import sys

import cv2
import mmcv
import numpy as np
import ranks
import torch

# mmdet 3.3 refuses this release by its number alone.
mmcv.__version__ = "2.1.0"

import mmdet.utils
from mmdet.models import FCOSHead, StandardRoIHead
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.model import MMDistributedDataParallel
from mmengine.runner import Runner

import rankwatch

IMAGES, SIZE, CHANNELS = 10, 64, 8
EMPTY = os.environ.get("EMPTY", "5").split()


def returns_early(batch_gt_instances):
    return "FAULT" in os.environ and not any(map(len, batch_gt_instances))


def fixed(losses, heads, calls=0):
    """The line that names a loss runs for each of `heads`, and any other for each call that is skipped."""
    names = {"rankwatch": rankwatch, "torch": torch, "dist": torch.distributed, "device": "cpu", "losses": losses}
    for line in os.environ.get("FIX", "").splitlines():
        for name, head in heads.items() if "losses[name]" in line else [(None, None)] * calls:
            exec(line, {**names, "name": name, "head": head})
    return losses


@MODELS.register_module()
class DroppingRoIHead(StandardRoIHead):
    def loss(self, x, rpn_results_list, batch_data_samples):
        if not returns_early([sample.gt_instances for sample in batch_data_samples]):
            return super().loss(x, rpn_results_list, batch_data_samples)
        return fixed({}, {"loss_cls": self.bbox_head, "loss_bbox": self.bbox_head, "loss_mask": self.mask_head})


@MODELS.register_module()
class EarlyFCOSHead(FCOSHead):
    def loss_by_feat(self, cls_scores, bbox_preds, centernesses, batch_gt_instances, *rest):
        if returns_early(batch_gt_instances):
            losses = {"loss_cls": sum(score.sum() for score in cls_scores) * 0}
            return fixed(losses, {"loss_bbox": self, "loss_centerness": self}, calls=2)
        return super().loss_by_feat(cls_scores, bbox_preds, centernesses, batch_gt_instances, *rest)


def write_coco():
    random = np.random.default_rng(0)
    images, annotations = [], []
    for number in range(IMAGES):
        cv2.imwrite(f"image{number}.png", random.integers(256, size=(SIZE, SIZE, 3), dtype=np.uint8))
        images.append({"id": number, "file_name": f"image{number}.png", "width": SIZE, "height": SIZE})
        x, y = (int(each) for each in random.integers(4, 24, size=2))
        shape = {"bbox": [x, y, 32, 32], "area": 1024, "segmentation": [[x, y, x + 32, y, x + 32, y + 32, x, y + 32]]}
        if str(number) not in EMPTY:
            annotations.append({"id": number, "image_id": number, "category_id": 1, "iscrowd": 0, **shape})
    with open("coco.json", "w") as file:
        json.dump({"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "box"}]}, file)


def small(detector):
    sample = {"sampler": {"type": "RandomSampler", "num": 16, "pos_fraction": 0.5}, "pos_weight": -1}
    sample["assigner"] = {"type": "MaxIoUAssigner", "pos_iou_thr": 0.5, "neg_iou_thr": 0.3, "min_pos_iou": 0.1}
    model = {
        "data_preprocessor": {"type": "DetDataPreprocessor", "mean": [128] * 3, "std": [64] * 3},
        "backbone": {"type": "ResNet", "depth": 18, "base_channels": CHANNELS},
        "neck": {"type": "FPN", "in_channels": [8, 16, 32, 64], "out_channels": CHANNELS, "num_outs": 4},
    }
    widths = {"in_channels": CHANNELS, "feat_channels": CHANNELS}
    if detector == "fcos":
        ranges = {"strides": [4, 8, 16, 32], "regress_ranges": [(-1, 8), (8, 16), (16, 32), (32, 1e8)]}
        head = {"type": "EarlyFCOSHead", "num_classes": 1, "stacked_convs": 1, "norm_cfg": None, **widths, **ranges}
        return {**model, "type": "FCOS", "bbox_head": head}

    def extractor(size):
        layer = {"type": "RoIAlign", "output_size": size, "sampling_ratio": 0}
        return {"type": "SingleRoIExtractor", "roi_layer": layer, "out_channels": CHANNELS, "featmap_strides": [4]}

    anchors = {"type": "AnchorGenerator", "scales": [4], "ratios": [1.0], "strides": [4, 8, 16, 32]}
    head = {"in_channels": CHANNELS, "num_classes": 1}
    proposals = {"nms_pre": 50, "max_per_img": 20, "nms": {"type": "nms", "iou_threshold": 0.7}, "min_bbox_size": 0}
    return {
        **model,
        "type": "MaskRCNN",
        "rpn_head": {"type": "RPNHead", "anchor_generator": anchors, **widths},
        "roi_head": {
            "type": "DroppingRoIHead",
            "bbox_roi_extractor": extractor(3),
            "bbox_head": {"type": "Shared2FCBBoxHead", "fc_out_channels": 16, "roi_feat_size": 3, **head},
            "mask_roi_extractor": extractor(4),
            "mask_head": {"type": "FCNMaskHead", "num_convs": 1, "conv_out_channels": CHANNELS, **head},
        },
        "train_cfg": {
            "rpn": {**sample, "allowed_border": -1, "sampler": {**sample["sampler"], "add_gt_as_proposals": False}},
            "rpn_proposal": proposals,
            "rcnn": {**sample, "mask_size": 8},
        },
        "test_cfg": {"rpn": proposals, "rcnn": {}},
    }


def train(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    mmdet.utils.register_all_modules()
    torch.manual_seed(0)
    steps = [{"type": "LoadImageFromFile"}, {"type": "LoadAnnotations", "with_mask": True}, {"type": "PackDetInputs"}]
    dataset = {"type": "CocoDataset", "ann_file": "coco.json", "data_prefix": {"img": ""}, "pipeline": steps}
    dataset.update(metainfo={"classes": ["box"]}, filter_cfg={"filter_empty_gt": False})
    model = MODELS.build(Config({"model": small(sys.argv[1])}).model)
    Runner(
        # The runner would wrap the model for a GPU.
        MMDistributedDataParallel(model, broadcast_buffers=False),
        work_dir="work",
        launcher="pytorch",
        env_cfg={"dist_cfg": {"backend": "gloo"}},
        default_scope="mmdet",
        randomness={"seed": 0},
        log_level="ERROR",
        train_dataloader={"dataset": dataset, "batch_size": 1, "sampler": {"type": "DefaultSampler", "shuffle": False}},
        train_cfg={"by_epoch": True, "max_epochs": 1},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.001}},
    ).train()
    weights = b"".join(parameter.detach().numpy().tobytes() for parameter in model.parameters())
    print(f"weights {hashlib.sha256(weights).hexdigest()}")


write_coco()
ranks.run(train)
