"""The parts of a reproduction: imports, the schedule, arrays and a call, in the subject's framework."""

import shlex
import textwrap

import msgspec
import numpy as np

from ..dtypes import Array
from ..observe import calls
from ..observe.session import creation
from ..oracle.processes import Schedule
from ..oracle.schedules import OTHER_LENGTHS
from ..plan.case import Case
from ..plan.subject import Subject
from ..subjects import shell
from ..subjects.wire import PROTOCOL, wire

_SCALED = "np.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2"
_BETAS = {
    "linear": "betas = np.linspace(1e-4, 0.02, 1000)",
    "scaled-linear": f"betas = {_SCALED}",
    "sigmoid": "betas = 1e-4 + (0.02 - 1e-4) / (1 + np.exp(-np.linspace(-6, 6, 1000)))",
    "cosine": "f = np.cos((np.arange(1001) / 1000 + 0.008) / 1.008 * np.pi / 2) ** 2\n"
    "betas = np.minimum(1 - f[1:] / f[:-1], 0.999)",
    "zero-snr": f"r = np.sqrt(np.cumprod(1 - {_SCALED}))\n"
    "a = ((r - r[-1]) * r[0] / (r[0] - r[-1])) ** 2\nbetas = 1 - a / np.append(1, a[:-1])",
    **{name: f"betas = np.linspace(0.1 / {n}, 20 / {n}, {n})" for name, n in OTHER_LENGTHS.items()},
}
# The import, how an array is made, and how a dtype is named.
_FRAMEWORKS = {
    "numpy": ("", "np.array({}, dtype={})", "np.{}"),
    "torch": ("import torch", "torch.tensor({}, dtype={}{})", "torch.{}"),
    "jax": ("import jax\nimport jax.numpy as jnp", "jnp.array({}, dtype={})", "jnp.{}"),
    "tensorflow": ("import tensorflow as tf", "tf.constant({}, dtype={})", "tf.{}"),
}
# Only torch needs each array told; the others have a default device, which is a GPU if there is one.
_PLACING = {
    "jax": "jax.config.update('jax_default_device', jax.devices('gpu')[0])",
    "tensorflow": "tf.device('gpu').__enter__()",
}


def array(subject: Subject, values: str, dtype: str) -> str:
    _, make, kind = _FRAMEWORKS[subject.framework]
    if dtype == "int":
        dtype = "int64" if subject.framework in ("numpy", "torch") else "int32"
    kind = "'bfloat16'" if kind.format(dtype) == "np.bfloat16" else kind.format(dtype)
    return make.format(values, kind, f", device={subject.device!r}" * (subject.device != "cpu"))


def numbers(subject: Subject, code: str) -> str:
    """Code for an array's numbers, flat and on the host."""
    return f"np.ravel({code}.tolist())" if subject.framework == "torch" else f"np.ravel({code}).astype(float)"


def preamble(subject: Subject, schedule: Schedule, dtype: str) -> list[str]:
    framework = subject.framework
    lines = ["import numpy as np", _FRAMEWORKS[framework][0]]
    lines += ["import ml_dtypes"] * ((framework, dtype) == ("numpy", "bfloat16"))
    lines += ["jax.config.update('jax_enable_x64', True)"] * ((framework, dtype) == ("jax", "float64"))
    lines += [_PLACING.get(framework, "")] * (subject.device != "cpu")
    if not subject.fixed:
        lines += [_BETAS.get(schedule.name) or f"betas = np.array({schedule.betas.tolist()})"]
    lines += [f"dtype_name = {dtype!r}"] * ("dtype_name" in subject.setup)
    return [*filter(None, lines), subject.setup or "subject = ...  # build your subject here, from `betas`"]


def call(subject: Subject, method: str, arguments: dict[str, str], draws: str = "") -> list[str]:
    """Code that sets `got`. `draws` is code for the numbers that stand in for the subject's next draw."""
    lines = [f"{name} = {code}" for name, code in arguments.items() if code != name]
    body = subject.bodies.get(method) or f"got = subject.{method}({', '.join(f'{x}={x}' for x in arguments)})"
    if not draws:
        return [*lines, body]
    if subject.bodies:
        lines += [
            "from unittest import mock",
            (
                "draw = lambda *args, **options: "
                f"{array(subject, draws, 'float32')}  # in place of the library's noise"
            ),
            "with mock.patch.multiple(torch, randn=draw, randn_like=draw):",
        ]
    else:
        lines += [
            "from alphabar.conformance.subjects.draws import replaced",
            f"with replaced(subject, lambda: {draws}):  # in place of its own noise",
        ]
    return [*lines, textwrap.indent(body, "    ")]


def case_call(
    subject: Subject,
    case: Case,
    dtype: str,
    rows: Array,
    column: int | None,
    sign: float | None,
    copies: int = 1,
) -> list[str]:
    """A call on these rows: whole, or only one column of the first."""

    def literal(values: Array) -> str:
        if column is None:
            return str(values.tolist())
        shape = (*[1] * (values.ndim - 1), copies)
        number = float(values.reshape(-1)[column])
        return str(np.full(shape, number).tolist()) if copies == 1 else f"np.full({shape}, {number})"

    def code(given: object) -> str:
        if not isinstance(given, np.ndarray):
            return repr(given)
        return array(
            subject, *((str(given.tolist()), "int") if given.dtype.kind == "i" else (literal(given), dtype))
        )

    arguments = {name: code(given) for name, given in calls.arguments(subject, case, rows).items()}
    noise = literal(sign * case.inputs["noise"][rows].reshape(-1, *subject.shape(case.shape))) if sign else ""
    return call(subject, case.op.name, arguments, noise)


def for_command(subject: Subject, case: Case, dtype: str, rows: Array, expected: str) -> str:
    create = {
        "request": "create",
        "dtype": dtype,
        "arguments": creation(subject, case.schedule, dtype).tables,
    }
    requests = [{"request": "describe", "protocol": PROTOCOL}, create]
    if case.op.name in subject.methods:
        arguments = calls.arguments(subject, case, rows)
        requests.append({"request": "call", "method": case.op.name, "dtype": dtype, "arguments": arguments})
    lines = [msgspec.json.encode(each, enc_hook=wire).decode() for each in requests]
    command = shlex.join(shell.anchored(subject.command or ""))
    return "\n".join([f"# In the last line of output, {expected}", f"{command} <<'END'", *lines, "END"])


def assertion(value: str, want: float, allowed: float) -> list[str]:
    if not np.isfinite([want, allowed]).all():
        return [f"value = {value}", 'assert np.isfinite(value), f"got {value}"']
    return [
        f"value, want, allowed = {value}, {want!r}, {allowed:.3g}",
        'assert abs(value - want) <= allowed, f"got {value}, want {want} within {allowed}"',
    ]
