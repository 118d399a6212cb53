"""What can be timed, and which of it a run takes."""

import importlib.util
import itertools
import math
import re

import msgspec

from alphabar.backends import BACKENDS, DTYPES
from alphabar.backends.adapters import DEVICES, require
from alphabar.backends.samplers import SAMPLERS
from alphabar.backends.validation import one_of

TOTAL_STEPS = 1000
TEXTBOOK = ("ddpm", "ddim")
"""The loops that also have a plain peer, and in which a subject is timed."""
FLOW = "flow_euler"
LOOPS = (*TEXTBOOK, *SAMPLERS, FLOW)
OPERATIONS = ("q_sample", "ddpm_step", "ddim_step", "vlb_term")
TIMED = (*LOOPS, *OPERATIONS, "elbo")
JOBS = (*TIMED, "accuracy")
MODES = ("eager", "compiled")
DENOISERS = ("closed", "network")
SIZES = SMALL, MEDIUM, LARGE = ("1x3x32x32", "64x3x32x32", "16x4x256x256")
_MOST_ELEMENTS = 2**28
_ELEMENT_STEPS = 1e7  # a larger array takes fewer steps, to keep a call short
_USUAL_LOOPS = (*TEXTBOOK, "dpmpp_2m", "unipc", FLOW)


class Workload(msgspec.Struct, frozen=True, kw_only=True):
    """One row of the benchmark."""

    job: str
    """One of TIMED, or "copy"."""
    denoiser: str = ""
    size: str
    dtype: str
    steps: int = 1
    implementation: str
    """"alphabar", "diffusers", "plain", or "subject"."""
    backend: str
    """The framework; for a subject, its target."""
    mode: str = "eager"
    device: str

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.size.split("x")))

    @property
    def cell(self) -> str:
        """Rows of one cell do the same work, so their times compare."""
        return "-".join(filter(None, (self.job, self.denoiser, self.size, self.dtype, self.device)))

    @property
    def id(self) -> str:
        return f"{self.cell}-{self.implementation}-{self.backend}-{self.mode}"


class Selection(msgspec.Struct, kw_only=True):
    """The axes of a run. An empty one takes its default, which `full` widens to every value."""

    backend: list[str] = []
    job: list[str] = []
    denoiser: list[str] = []
    size: list[str] = []
    dtype: list[str] = []
    mode: list[str] = []
    subject: list[str] = []
    device: str = "cpu"
    steps: int | None = None
    full: bool = False

    def validate(self) -> None:
        """Raise ValueError or ImportError for a run that cannot be made."""
        axes = {"backend": BACKENDS, "job": JOBS, "denoiser": DENOISERS, "dtype": DTYPES, "mode": MODES}
        for axis, choices in axes.items():
            for value in getattr(self, axis):
                one_of(axis, value, choices)
        one_of("device", self.device, DEVICES)
        for size in self.size:
            well_formed = re.fullmatch(r"[1-9]\d*(x[1-9]\d*)+", size)
            if not well_formed or math.prod(map(int, size.split("x"))) > _MOST_ELEMENTS:
                raise ValueError(f"size must look like {MEDIUM} and hold at most 2^28 elements; got {size!r}")
        if self.steps is not None and (self.steps < 1 or TOTAL_STEPS % self.steps):
            raise ValueError(f"steps must divide {TOTAL_STEPS}, or diffusers lands wrongly; got {self.steps}")
        for backend in self.backend:
            require(backend, f"the {backend} backend")
        if self.device == "gpu" and self.backends() in ([], ["numpy"]):
            raise ValueError("device 'gpu' needs PyTorch, JAX or TensorFlow: NumPy cannot use a GPU")
        if not (self.workloads() or self.wants_accuracy):
            raise ValueError(" ".join(["these options select nothing to time.", *self.notes()]))

    @property
    def wants_accuracy(self) -> bool:
        return not self.job or "accuracy" in self.job

    def backends(self) -> list[str]:
        usable = [name for name in BACKENDS if _installed(name) and (name, self.device) != ("numpy", "gpu")]
        return list(dict.fromkeys(self.backend)) or usable

    def notes(self) -> list[str]:
        """What is left out for want of a package."""
        notes = []
        if not _installed("diffusers", "torch"):
            notes.append('diffusers was not timed. In a clone of alphabar, run: pip install ".[bench]"')
        if "numpy" in self.backends() and not _installed("numba"):
            notes.append('Compiled NumPy was not timed. In a clone of alphabar, run: pip install ".[numba]"')
        return notes

    def workloads(self) -> list[Workload]:
        """Cell by cell, so that rows to be compared run close together in time."""
        rows: list[Workload] = []
        dtypes = self.dtype or (DTYPES if self.full else ["float32"])
        for dtype, size in itertools.product(dtypes, self.size or (SIZES if self.full else (SMALL, MEDIUM))):
            base = Workload(
                job="copy", size=size, dtype=dtype, implementation="plain", backend="", device=self.device
            )
            found = [row for job in self.job or TIMED if job in TIMED for row in self._of_job(base, job)]
            if found:
                rows += [msgspec.structs.replace(base, backend=name) for name in self.backends()] + found
        return list(dict.fromkeys(rows))

    def _of_job(self, base: Workload, job: str) -> list[Workload]:
        room = _ELEMENT_STEPS / math.prod(base.shape) if job in LOOPS else 0
        steps = self.steps or (100 if room >= 100 else 50 if room >= 50 else 25)
        rows = []
        for denoiser in [""] if job in OPERATIONS else self.denoiser or DENOISERS:
            cell = msgspec.structs.replace(base, job=job, denoiser=denoiser, steps=steps if denoiser else 1)
            ours = [row for row in self._ours(cell) if self.full or self._by_default(row)]
            rows += self._peers(cell) + ours if ours else []
        return rows

    def _ours(self, cell: Workload) -> list[Workload]:
        def compiles(backend: str) -> bool:
            numba = cell.job in LOOPS and _installed("numba")
            return cell.job != "elbo" and (backend != "numpy" or numba)

        return [
            msgspec.structs.replace(cell, implementation="alphabar", backend=backend, mode=mode)
            for backend, mode in itertools.product(self.backends(), self.mode or MODES)
            if mode == "eager" or compiles(backend)
        ]

    def _by_default(self, row: Workload) -> bool:
        """Whether the default run has room for it. What was asked for by name is always taken."""
        wanted = {"denoiser": row.denoiser != "network"}
        if row.job in LOOPS:
            wanted |= {"job": row.job in _USUAL_LOOPS}
        else:
            wanted |= {"size": row.size == MEDIUM, "mode": row.mode == "eager"}
        return all(usual or getattr(self, axis) for axis, usual in wanted.items())

    def _peers(self, cell: Workload) -> list[Workload]:
        if cell.job not in LOOPS:
            return []
        peers = [("subject", target, "eager") for target in self.subject if cell.job in TEXTBOOK]
        if cell.dtype in ("float32", "float64"):  # in half precision a plain loop loses its state's digits
            if _installed("diffusers", "torch"):
                peers.append(("diffusers", "torch", "eager"))
            for name in self.backends() if cell.job in TEXTBOOK else []:
                peers.append(("plain", name, "compiled" if name in ("jax", "tensorflow") else "eager"))
        return [msgspec.structs.replace(cell, implementation=i, backend=b, mode=m) for i, b, m in peers]


def _installed(*modules: str) -> bool:
    return all(importlib.util.find_spec(module) for module in modules)
