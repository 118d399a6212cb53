"""Bits per dimension of a folder of 32×32 images under google/ddpm-cifar10-32.

    pip install ".[bench]"
    python examples/cifar_bits_per_dim.py FOLDER --steps 100

The whole bound takes 1000 calls of the model for each image; --steps estimates it from fewer. The DDPM
paper has 3.75 on CIFAR-10's test set. The first run downloads the model from the Hugging Face Hub.
"""

import argparse
from pathlib import Path

import numpy as np
from diffusers import UNet2DModel
from PIL import Image

from alphabar import Diffusion, schedules

MODEL = "google/ddpm-cifar10-32"
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, help="take only this many of the 1000 steps")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    options = parser.parse_args()

    paths = sorted(path for path in options.folder.glob("*") if path.suffix.lower() in SUFFIXES)
    if not paths:
        parser.error(f"{options.folder} holds no {', '.join(SUFFIXES)} file")
    images = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    for path, image in zip(paths, images, strict=True):
        if image.shape != (32, 32, 3):
            parser.error(f"{path} is {image.shape[1]}×{image.shape[0]}, not 32×32")
    x0 = np.stack(images).transpose(0, 3, 1, 2) / 127.5 - 1

    # The conventions of the paper's CIFAR-10 model.
    conventions = {"variance": "beta", "clip": 1.0, "decoder_variance": "beta_tilde_2"}
    d = Diffusion(schedules.linear(), "torch", device=options.device, **conventions)
    unet = UNet2DModel.from_pretrained(MODEL, low_cpu_mem_usage=False).eval()
    unet.to(d.backend.native_device)
    bound = d.elbo(lambda x, t: unet(x, t).sample, x0, options.seed, steps=options.steps)

    print(f"{'bits/dim':>8} {'± steps':>8} {'L_T':>8} {'ΣL_t':>8} {'L_0':>8}")
    columns = (bound.bits_per_dim, bound.standard_error, bound.prior, bound.diffusion, bound.decoder)
    for path, total, error, prior, diffusion, decoder in zip(paths, *columns, strict=True):
        print(f"{total:8.3f} {error:8.3f} {prior:8.1e} {diffusion:8.3f} {decoder:8.3f}  {path.name}")
    print(f"{bound.bits_per_dim.mean():8.3f}  mean of {len(paths)}")


if __name__ == "__main__":
    main()
