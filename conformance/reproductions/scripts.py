"""The parts of a reproduction: imports, the schedule, arrays and a call, in the subject's framework."""

import shlex
import textwrap

import msgspec
import numpy as np

from ..cases.case import Case
from ..dtypes import Array
from ..exams import calls
from ..exams.exam import Exam
from ..oracle.tables import Schedule
from ..subjects import shell
from ..subjects.wire import PROTOCOL, wire

_LINEAR = "np.linspace(1e-4, 0.02, 1000)"
_SCALED = "np.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2"
_BETAS = {
    "linear": f"betas = {_LINEAR}",
    "scaled-linear": f"betas = {_SCALED}",
    "sigmoid": "betas = 1e-4 + (0.02 - 1e-4) / (1 + np.exp(-np.linspace(-6, 6, 1000)))",
    "cosine": "f = np.cos((np.arange(1001) / 1000 + 0.008) / 1.008 * np.pi / 2) ** 2\n"
    "betas = np.minimum(1 - f[1:] / f[:-1], 0.999)",
    "zero-snr": f"r = np.sqrt(np.cumprod(1 - {_SCALED}))\n"
    "a = ((r - r[-1]) * r[0] / (r[0] - r[-1])) ** 2\nbetas = 1 - a / np.append(1, a[:-1])",
}
# The import, and how an array is made and filled into a shape.
_FRAMEWORKS = {
    "numpy": ("", "np.array({}, dtype={})", "np.{}"),
    "torch": ("import torch", "torch.tensor({}, dtype={})", "torch.{}"),
    "jax": ("import jax\nimport jax.numpy as jnp", "jnp.array({}, dtype={})", "jnp.{}"),
    "tensorflow": ("import tensorflow as tf", "tf.constant({}, dtype={})", "tf.{}"),
}


def array(exam: Exam, values: str, dtype: str) -> str:
    _, make, kind = _FRAMEWORKS[exam.part.framework]
    if dtype == "int":
        dtype = "int64" if exam.part.framework in ("numpy", "torch") else "int32"
    return make.format(values, "'bfloat16'" if kind.format(dtype) == "np.bfloat16" else kind.format(dtype))


def preamble(exam: Exam, schedule: Schedule, dtype: str) -> list[str]:
    part = exam.part
    lines = ["import numpy as np", _FRAMEWORKS[part.framework][0]]
    lines += ["import ml_dtypes"] if (part.framework, dtype) == ("numpy", "bfloat16") else []
    lines += (
        ["jax.config.update('jax_enable_x64', True)"] if (part.framework, dtype) == ("jax", "float64") else []
    )
    lines += (
        [] if part.fixed else [_BETAS.get(schedule.name) or f"betas = np.array({schedule.betas.tolist()})"]
    )
    lines += [f"dtype_name = {dtype!r}"] if "dtype_name" in part.setup else []
    return [*filter(None, lines), part.setup or "subject = ...  # build your subject here, from `betas`"]


def call(exam: Exam, method: str, arguments: dict[str, str], draws: str = "") -> list[str]:
    """Code that sets `got`. `draws` lists what stands in for the subject's noise, the last repeated."""
    lines = [f"{name} = {code}" for name, code in arguments.items() if code != name]
    body = (
        exam.part.bodies.get(method) or f"got = subject.{method}({', '.join(f'{x}={x}' for x in arguments)})"
    )
    if not draws:
        return [*lines, body]
    if exam.part.bodies:
        lines += [
            "from unittest import mock",
            f"draws = [torch.tensor(z) for z in [{draws}]]  # in place of the library's own noise",
            "def draw(*args, **kwargs):\n    return draws.pop(0) if len(draws) > 1 else draws[0]",
            "with mock.patch.multiple(torch, randn=draw, randn_like=draw):",
        ]
    else:
        lines += [
            "from alphabar.conformance.subjects.tap import injected",
            f"with injected(subject, {draws}):  # in place of its own noise",
        ]
    return [*lines, textwrap.indent(body, "    ")]


def case_call(
    exam: Exam, case: Case, dtype: str, rows: Array, column: int | None, copies: int = 1
) -> list[str]:
    """A call on these rows: whole, or only one column of the first."""

    def literal(values: Array) -> str:
        if column is None:
            return str(values.tolist())
        shape = (*[1] * (values.ndim - 1), copies)
        number = float(values.reshape(-1)[column])
        return str(np.full(shape, number).tolist()) if copies == 1 else f"np.full({shape}, {number})"

    arguments = {}
    for name, given in calls.arguments(exam, case, rows).items():
        if not isinstance(given, np.ndarray):
            arguments[name] = repr(given)
        else:
            arguments[name] = array(
                exam, *((str(given.tolist()), "int") if given.dtype.kind == "i" else (literal(given), dtype))
            )
    sign = exam.noise_signs.get(case.op.name) if calls.draws_noise(exam, case) else None
    noise = (
        literal(sign * case.inputs["noise"][rows].reshape(len(rows), *exam.shape(case.shape))) if sign else ""
    )
    return call(exam, case.op.name, arguments, noise)


def for_command(exam: Exam, case: Case, dtype: str, rows: Array, expected: str) -> str:
    create = {"request": "create", "dtype": dtype, "arguments": exam.creation(case.schedule, dtype).tables}
    requests = [{"request": "describe", "protocol": PROTOCOL}, create]
    if case.op.name in exam.part.methods:
        requests.append(
            {
                "request": "call",
                "method": case.op.name,
                "dtype": dtype,
                "arguments": calls.arguments(exam, case, rows),
            }
        )
    lines = [msgspec.json.encode(each, enc_hook=wire).decode() for each in requests]
    return "\n".join(
        [
            f"# In the last line of output, {expected}",
            f"{shlex.join(shell.words(exam.command or ''))} <<'END'",
            *lines,
            "END",
        ]
    )


def assertion(value: str, want: str, allowed: str) -> list[str]:
    return [
        f"value, want, allowed = {value}, {want}, {allowed}",
        'assert abs(value - want) <= allowed, f"got {value}, want {want} within {allowed}"',
    ]
