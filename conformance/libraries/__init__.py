"""Subjects for known libraries. Each only translates calls, and knows nothing of its library's faults.

A module's `subjects()` returns one class for each configuration. The body of each method is also the text of
its reproductions, so it uses nothing but its arguments, the framework and `self.subject`.
"""

from typing import Any

from ..dtypes import DTYPES

# By target, which is also the name to install: the module here, and the name to import.
LIBRARIES = {
    "diffusers": ("diffusers_", "diffusers"),
    "monai": ("monai_", "monai"),
    "denoising-diffusion-pytorch": ("lucidrains", "denoising_diffusion_pytorch"),
    "azula": ("azula_", "azula"),
}
ALL_DTYPES = tuple(DTYPES)
# diffusers' names, which MONAI shares. A declaration may spell a convention this way.
PREDICTION_TYPES = ("epsilon", "sample", "v_prediction")


def keywords(config: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in config.items())


def variant(*bases: type, **members: Any) -> type:
    """One configuration: a subclass with these members."""
    return type(bases[0].__name__, bases, members)
