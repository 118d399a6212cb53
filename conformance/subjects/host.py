"""Runs a Python subject: builds it, converts arrays both ways, and catches whatever it raises."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata
from typing import Any

import numpy as np

from alphabar.backends import BACKENDS, Backend, to_numpy

from ..dtypes import DTYPES, Array
from ..errors import CannotRun
from ..ops import ARGUMENTS, TABLES
from . import targets
from .describe import constructor_arguments, describe
from .draws import Replacer, eager
from .messages import Calls, Create, Description, Family, Load, ModelCall, Reply
from .replies import failure, on_host

Send = Callable[[Any], None]
Receive = Callable[[], Any]


class Stopped(BaseException):
    """Ends a subject's code from outside. It is no Exception, so that `except Exception` lets it by."""


def serve(receive: Receive, send: Send) -> None:
    """Answer messages until None arrives."""
    host = Host(receive, send)
    handlers: dict[type, Callable[[Any], None]] = {Load: host.load, Create: host.create, Calls: host.calls}
    with np.errstate(all="ignore"):
        while (message := receive()) is not None:
            handlers[type(message)](message)


class Host:
    def __init__(self, receive: Receive, send: Send) -> None:
        self.receive, self.send = receive, send
        self.subjects: list[Any] = []
        self.descriptions: list[Description] = []
        self.instances: dict[tuple[int, str, str, str], Any] = {}
        self.compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self.replacer = Replacer()
        self.last: tuple[Any, list[bytes]] = (None, [])  # the last result, and what it held

    def _guarded(self, work: Callable[[], Reply]) -> None:
        try:
            reply = work()
        except CannotRun as error:
            reply = Reply("exception", message=str(error))
        except BaseException as error:  # SystemExit too: a subject does not get to end the run
            reply = failure(error)
        self.send(reply)

    def load(self, request: Load) -> None:
        self.options = request
        self._guarded(lambda: Reply(result=self._family(request)))

    def _family(self, request: Load) -> Family:
        resolved = targets.resolve(request.target, request.steps, request.device, request.dtypes)
        self.subjects = resolved.subjects
        betas = np.linspace(1e-4, 0.02, 1000)
        tables = {"betas": betas, "alpha_bars": np.cumprod(1 - betas)}
        versions = {name: metadata.version(name) for name in resolved.packages}
        for index, subject in enumerate(self.subjects):
            about = describe(subject, self._build(subject, constructor_arguments(subject), tables, "float32"))
            backend = self._backend(about.framework)
            if resolved.code and not about.setup:
                given = {"betas": "betas", "alpha_bars": "np.cumprod(1 - betas)", "array_dtype": "dtype_name"}
                arguments = ", ".join(
                    f"{name}={given.get(name, repr(targets.device_name(backend)))}"
                    for name in about.constructor
                )
                code = resolved.code + f"[{index}]" * (len(self.subjects) > 1)
                about = replace(about, setup=code + f"({arguments})" * inspect.isclass(subject))
            versions[about.framework] = backend.version
            self.descriptions.append(
                replace(about, target=resolved.target, device=targets.device_name(backend))
            )
        return Family(targets.name_of(request.target), self.descriptions, versions, resolved.left_out)

    def _backend(self, framework: str) -> Backend:
        return targets.backend(framework, self.options.device)

    def _build(self, subject: Any, names: tuple[str, ...], tables: dict[str, Array], dtype: str) -> Any:
        if not inspect.isclass(subject):
            try:
                return copy.deepcopy(subject)  # so that each check starts from the state that it came in
            except Exception:  # it holds a lock or a module, say
                return subject
        framework = getattr(subject, "framework", None)
        backend = self._backend(framework if framework in BACKENDS else "numpy")
        self.given: dict[str, Any] = {name: table.copy() for name, table in tables.items()}
        self.given |= {"array_dtype": dtype, "array_device": targets.device_name(backend)}
        with backend.scope(dtype):
            return subject(**{name: self.given[name] for name in names})

    def create(self, request: Create) -> None:
        def work() -> Reply:
            key, changed = request.key, []
            if request.fresh or key not in self.instances:
                self.instances = {k: v for k, v in self.instances.items() if k[:2] == key[:2]}
                names = self.descriptions[request.configuration].constructor
                self.instance = self._build(
                    self.subjects[request.configuration], names, request.tables, request.dtype
                )
                changed = [
                    f"its argument `{name}`"
                    for name, table in request.tables.items()
                    if (table != self.given[name]).any()
                ]
                if not request.fresh:
                    self.instances[key] = self.instance
            else:
                self.instance = self.instances[key]
            self.about, self.compiled, self.last = self.descriptions[request.configuration], {}, (None, [])
            shown = {name: getattr(self.instance, name, None) for name in TABLES}
            tables = {
                name: np.array(to_numpy(x)) for name, x in shown.items() if x is not None and not callable(x)
            }
            return Reply(result=tables, changed=tuple(changed))

        self._guarded(work)

    def calls(self, request: Calls) -> None:
        backend, self.dtype = self._backend(self.about.framework), request.dtype
        with contextlib.ExitStack() as stack:
            if request.injections or "model" in ARGUMENTS[request.method]:
                stack.enter_context(eager(self.about.framework))
            if request.injections:
                stack.enter_context(self.replacer.installed(self.instance))
            for index, arguments in enumerate(request.arguments):
                self.replacer.start(request.injections[index] if request.injections else None)
                with backend.scope(self.dtype):
                    self._guarded(functools.partial(self._call, backend, request, arguments))
        self.replacer.start(None)

    def _call(self, backend: Backend, request: Calls, arguments: dict[str, Any]) -> Reply:
        method = request.method
        arrays = {
            name: backend.asarray(value, "int" if value.dtype.kind == "i" else self.dtype)
            for name, value in arguments.items()
            if isinstance(value, np.ndarray)
        }
        others = {name: value for name, value in arguments.items() if name not in arrays}
        before = {name: _contents(array) for name, array in arrays.items()}
        if "model" in ARGUMENTS[method]:
            others["model"] = functools.partial(self._model, backend)
        function: Callable[..., Any] = functools.partial(getattr(self.instance, method), **others)
        if request.compiled:
            key = (method, *others.items())
            function = self.compiled[key] = self.compiled.get(key) or backend.compile(function)
        result = function(**arrays)
        changed = [
            f"its argument `{name}`" for name, array in arrays.items() if _contents(array) != before[name]
        ]
        try:
            answer = on_host(method, result)
        except (TypeError, ValueError) as error:
            return Reply("malformed", message=f"it returned no array of numbers, but {error}")
        if arrays or "model" in others:  # a list of steps is often an attribute that is set anew
            changed += ["the result of its previous call"] * (_contents(self.last[0]) != self.last[1])
            self.last = result, _contents(result)
        return Reply(result=answer, changed=tuple(changed), drawn=self.replacer.drawn)

    def _model(self, backend: Backend, x_t: Any, t: Any, *_: Any, **__: Any) -> Any:
        x, labels, level = on_host("", x_t), on_host("", t), None
        if "noise_level" in self.about.methods:
            level = on_host("noise_level", self.instance.noise_level(labels.astype(np.float64).ravel()))
        self.send(ModelCall(x, labels, level, self.replacer.drawn))
        if (output := self.receive()) is None:
            raise Stopped("the loop was stopped")
        return backend.asarray(output, x.dtype.name if x.dtype.name in DTYPES else self.dtype)


def _contents(result: Any) -> list[bytes]:
    parts = result if isinstance(result, tuple | list) else [result]
    return [to_numpy(each).tobytes() for each in parts if hasattr(each, "shape")]
