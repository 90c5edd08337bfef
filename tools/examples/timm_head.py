#!/usr/bin/env python3
"""Trains a timm backbone under Tessera's ArcFace head, on noisy copies of one random picture per class.

python3 timm_head.py
torchrun --standalone --nproc-per-node 2 timm_head.py
"""

import argparse
import os

import tessera.torch as tt
import timm
import torch
import torch.distributed as dist


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet10t")
    parser.add_argument("--classes", type=int, default=100)
    parser.add_argument("--batch", type=int, default=64, help="over all ranks")
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()

    rank, ranks = int(os.getenv("RANK", 0)), int(os.getenv("WORLD_SIZE", 1))
    on_gpus = torch.cuda.device_count() >= int(os.getenv("LOCAL_WORLD_SIZE", 1))
    device = torch.device("cuda", int(os.getenv("LOCAL_RANK", 0))) if on_gpus else torch.device("cpu")
    if on_gpus:
        torch.cuda.set_device(device)
    if ranks > 1:
        dist.init_process_group("nccl" if on_gpus else "gloo")

    torch.manual_seed(0)
    pictures = torch.randn(options.classes, 3, 32, 32, device=device)
    backbone = timm.create_model(options.model, num_classes=128).to(device)
    if ranks > 1:
        backbone = torch.nn.parallel.DistributedDataParallel(backbone)
    optimizer = torch.optim.AdamW(backbone.parameters(), lr=1e-3)
    torch.manual_seed(1 + rank)

    head = tt.MarginHead(options.classes, 128, margin=0.3, scale=16, group=dist.group.WORLD, device=device)
    head_optimizer = tt.SGD(head, lr=0.1, momentum=0.9, weight_decay=5e-4)

    for step in range(1, options.steps + 1):
        labels = torch.randint(options.classes, (options.batch // ranks,), device=device)
        images = pictures[labels] + 0.2 * torch.randn(len(labels), 3, 32, 32, device=device)
        with torch.autocast(device.type, torch.bfloat16, enabled=on_gpus):
            result = head.classify(backbone(images), labels)
        result.loss.backward()
        for each in optimizer, head_optimizer:
            each.step()
            each.zero_grad()
        if rank == 0 and (step % 10 == 0 or step == options.steps):
            print(f"step {step}  loss {result.loss.item():.3f}  top1 {result.correct / result.counted:.2f}", flush=True)

    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
