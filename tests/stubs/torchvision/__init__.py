"""denoising-diffusion-pytorch imports torchvision for its trainer, which the tests do not use."""

transforms = utils = None
