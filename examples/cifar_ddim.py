"""Samples google/ddpm-cifar10-32 with DDIM in alphabar and in diffusers, from one x_T, and compares them.

    pip install ".[bench]"
    python examples/cifar_ddim.py ddim.png

The first run downloads the model from the Hugging Face Hub.
"""

import argparse
import sys
from pathlib import Path

import torch
from diffusers import DDIMScheduler, UNet2DModel
from matplotlib.figure import Figure

from alphabar import Diffusion, schedules

MODEL = "google/ddpm-cifar10-32"
ONE_LEVEL = 2 / 255


def draw(rows: dict[str, torch.Tensor], path: Path) -> None:
    count = len(rows["alphabar"])
    figure = Figure(figsize=(1.1 * count + 0.3, 2.4), layout="constrained")
    for line, (name, images) in zip(figure.subplots(2, count, squeeze=False), rows.items(), strict=True):
        for axes, image in zip(line, images, strict=True):
            axes.imshow((image.permute(1, 2, 0) / 2 + 0.5).clamp(0, 1))
            axes.set(xticks=[], yticks=[])
        line[0].set_ylabel(name)
    figure.savefig(path, dpi=100)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("picture", type=Path, nargs="?", help="where to save both rows of samples")
    parser.add_argument("--images", type=int, default=6)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    unet = UNet2DModel.from_pretrained(MODEL, low_cpu_mem_usage=False).eval()
    # The conventions of DDIMScheduler's defaults, on the schedule that the model was trained with.
    d = Diffusion(schedules.linear(), "torch", clip=1.0, clipped_epsilon="kept", spacing="leading")
    shape = (options.images, 3, 32, 32)
    x_T = d.normals(shape, options.seed, draw=0)
    ours = d.sample(lambda x, t: unet(x, t).sample, shape, options.steps, eta=0.0, x_T=x_T)

    scheduler, theirs = DDIMScheduler(), x_T
    scheduler.set_timesteps(options.steps)
    with torch.no_grad():
        for t in scheduler.timesteps:
            theirs = scheduler.step(unet(theirs, t).sample, t, theirs).prev_sample

    gap = float((ours - theirs).abs().max())
    print(f"largest difference: {gap:.2g}, or {gap / ONE_LEVEL:.2g} of one 8-bit level")
    if options.picture:
        draw({"alphabar": ours, "diffusers": theirs}, options.picture)
    return 0 if gap < ONE_LEVEL / 2 else 1


if __name__ == "__main__":
    sys.exit(main())
