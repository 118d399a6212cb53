"""Runs a Python subject: builds it, converts arrays both ways, and catches whatever it raises."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from alphabar.backends import Backend, to_numpy

from ..dtypes import DTYPES, Array
from ..errors import CannotRun
from ..ops import TABLES
from . import targets
from .describe import constructor_arguments, describe
from .messages import Calls, Create, Description, Family, Load, ModelCall, Reply
from .replies import failure, plain
from .tap import Tap, eager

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
        self.parts: list[Description] = []
        self.instances: dict[tuple[int, str, str, str], Any] = {}
        self.compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self.tap = Tap()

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
        resolved = targets.resolve(request.target, request.steps, request.device)
        self.subjects = resolved.subjects
        betas = np.linspace(1e-4, 0.02, 1000)
        tables = {"betas": betas, "alpha_bars": np.cumprod(1 - betas)}
        versions = {name: metadata.version(name) for name in resolved.packages}
        for subject in self.subjects:
            part = describe(subject, self._build(subject, constructor_arguments(subject), tables, "float32"))
            if resolved.expression and not part.setup:
                given = {"betas": "betas", "alpha_bars": "np.cumprod(1 - betas)", "array_dtype": "dtype_name"}
                arguments = ", ".join(
                    f"{name}={given.get(name, repr(request.device))}" for name in part.constructor
                )
                module = resolved.expression.split(".")[0]
                part.setup = f"import {module}\nsubject = {resolved.expression}({arguments})"
            named = isinstance(request.target, str | Path)
            part.target = repr(str(request.target)) if named else resolved.expression
            versions[part.framework] = self._backend(part.framework).version
            self.parts.append(part)
        return Family(targets.name_of(request.target), self.parts, versions)

    def _backend(self, framework: str) -> Backend:
        return targets.backend(framework, self.options.device)

    def _build(self, subject: Any, names: tuple[str, ...], tables: dict[str, Array], dtype: str) -> Any:
        if not inspect.isclass(subject):
            return subject
        available = {name: table.copy() for name, table in tables.items()}
        self.given: dict[str, Any] = available | {"array_dtype": dtype, "array_device": self.options.device}
        framework = getattr(subject, "framework", None)
        with self._backend("jax").scope(dtype) if framework == "jax" else contextlib.nullcontext():
            return subject(**{name: self.given[name] for name in names})

    def create(self, request: Create) -> None:
        def work() -> Reply:
            key, changed = request.key, []
            if request.fresh or key not in self.instances:
                self.instances = {k: v for k, v in self.instances.items() if k[:2] == key[:2]}
                names = self.parts[request.part].constructor
                self.instance = self._build(self.subjects[request.part], names, request.tables, request.dtype)
                changed = [
                    name for name, table in request.tables.items() if (table != self.given[name]).any()
                ]
                if not request.fresh:
                    self.instances[key] = self.instance
            else:
                self.instance = self.instances[key]
            self.part, self.compiled = self.parts[request.part], {}
            shown = {name: getattr(self.instance, name, None) for name in TABLES}
            tables = {
                name: np.array(to_numpy(x)) for name, x in shown.items() if x is not None and not callable(x)
            }
            return Reply(result=tables, changed=tuple(changed))

        self._guarded(work)

    def calls(self, request: Calls) -> None:
        backend, self.dtype = self._backend(self.part.framework), request.dtype
        with contextlib.ExitStack() as stack:
            if request.injections or request.method == "sample":
                stack.enter_context(eager(self.part.framework))
            if request.injections:
                stack.enter_context(self.tap.installed(self.instance))
            for index, arguments in enumerate(request.arguments):
                self.tap.start(request.injections[index] if request.injections else None)
                with backend.scope(self.dtype):
                    self._guarded(functools.partial(self._call, backend, request, arguments))
        self.tap.start(None)

    def _call(self, backend: Backend, request: Calls, arguments: dict[str, Any]) -> Reply:
        method = request.method
        arrays = {
            name: backend.asarray(value, "int" if value.dtype.kind == "i" else self.dtype)
            for name, value in arguments.items()
            if isinstance(value, np.ndarray)
        }
        others = {name: value for name, value in arguments.items() if name not in arrays}
        before = {name: to_numpy(array).tobytes() for name, array in arrays.items()}
        if method == "sample":
            others["model"] = functools.partial(self._model, backend)
        function: Callable[..., Any] = functools.partial(getattr(self.instance, method), **others)
        if request.compiled:
            key = (method, *others.items())
            function = self.compiled[key] = self.compiled.get(key) or backend.compile(function)
        result = function(**arrays)
        changed = tuple(name for name, array in arrays.items() if to_numpy(array).tobytes() != before[name])
        try:
            return Reply(result=plain(method, result), changed=changed, draws=tuple(self.tap.draws))
        except (TypeError, ValueError) as error:
            return Reply("malformed", message=f"it returned no array of numbers, but {error}")

    def _model(self, backend: Backend, x_t: Any, t: Any, *_: Any, **__: Any) -> Any:
        x = plain("", x_t)
        self.send(ModelCall(x, plain("", t)))
        if (output := self.receive()) is None:
            raise Stopped("the loop was stopped")
        return backend.asarray(output, x.dtype.name if x.dtype.name in DTYPES else self.dtype)
