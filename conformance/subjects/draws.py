"""Puts chosen numbers in place of the normal draws that a subject makes, while one call lasts.

The real generator still runs, and gives the shape, dtype and device. Whatever escapes this is checked by
statistics, and the real draws always are, so nothing rests on the list below being complete.
"""

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from alphabar.backends import get_backend

from ..dtypes import Array
from .messages import Injection

# (framework, owner, function, position of the mean, names of the mean and the scale)
_PLAIN: tuple[None, tuple[str, ...]] = (None, ())
_SOURCES: tuple[tuple[str, str, str, int | None, tuple[str, ...]], ...] = (
    ("numpy", "random", "randn", *_PLAIN),
    ("numpy", "random", "standard_normal", *_PLAIN),
    ("numpy", "random", "normal", 0, ("loc", "scale")),
    ("torch", "", "randn", *_PLAIN),
    ("torch", "", "randn_like", *_PLAIN),
    ("torch", "", "normal", 0, ("mean", "std")),
    ("torch", "Tensor", "normal_", 1, ("mean", "std")),
    ("jax", "random", "normal", *_PLAIN),
    ("tensorflow", "random", "normal", 1, ("mean", "stddev")),
    ("tensorflow", "random", "stateless_normal", 2, ("mean", "stddev")),
    ("tensorflow", "random.Generator", "normal", 2, ("mean", "stddev")),
)
_GENERATORS = (np.random.Generator, np.random.RandomState)


class Replacer:
    def __init__(self) -> None:
        self.injection: Injection | None = None
        self.drawn = 0
        self._thread = threading.get_ident()

    def start(self, injection: Injection | None) -> None:
        self.injection, self.drawn = injection, 0

    def next(self, size: int) -> Array:
        assert self.injection is not None
        self.drawn += size
        return self.injection.numbers.take(np.arange(self.drawn - size, self.drawn), mode="wrap")

    def wrap(
        self, framework: str, draw: Callable[..., Any], position: int | None, names: tuple[str, ...]
    ) -> Any:
        @functools.wraps(draw)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            injection = self.injection
            if injection is None or threading.get_ident() != self._thread or self.drawn > injection.most:
                return draw(*args, **kwargs)
            self.injection = None  # one source may be built on another
            try:
                real = draw(*args, **kwargs)
            finally:
                self.injection = injection
            if "complex" in str(getattr(real, "dtype", "")):
                return real
            shape = tuple(np.shape(real))
            values = _like(framework, real, self.next(int(np.prod(shape))).reshape(shape))
            if position is not None:
                given = dict(zip(names, args[position:], strict=False)) | kwargs
                values = given.get(names[0], 0.0) + given.get(names[1], 1.0) * values
            if framework == "torch":
                return real.copy_(values)
            if isinstance(kwargs.get("out"), np.ndarray):
                kwargs["out"][...] = values
            return values

        return stand_in

    @contextlib.contextmanager
    def installed(self, subject: Any) -> Iterator[None]:
        with contextlib.ExitStack() as undo:

            def swap(owner: Any, name: str, value: Any) -> None:
                if name in vars(owner):
                    undo.callback(setattr, owner, name, vars(owner)[name])
                else:
                    undo.callback(delattr, owner, name)
                setattr(owner, name, value)

            replacements = {}
            for owner, name, value in self._replacements():
                replacements[id(getattr(owner, name))] = value
                swap(owner, name, value)
            # Names that were bound before now: `from torch import randn`, or `self.rng = default_rng()`.
            for owner in _namespaces(subject):
                for name, value in list(vars(owner).items()):
                    if type(value) in _GENERATORS:
                        swap(owner, name, _Generator(value, self))
                    elif id(value) in replacements and not inspect.isclass(owner):
                        swap(owner, name, replacements[id(value)])
            yield

    def _replacements(self) -> Iterator[tuple[Any, str, Any]]:
        for framework, path, name, position, names in _SOURCES:
            if framework in sys.modules:
                owner = functools.reduce(getattr, filter(None, path.split(".")), sys.modules[framework])
                yield owner, name, self.wrap(framework, getattr(owner, name), position, names)
        make = np.random.default_rng

        def default_rng(seed: Any = None) -> Any:
            return seed if isinstance(seed, _Generator) else _Generator(make(seed), self)

        yield np.random, "default_rng", default_rng


class _Generator:
    """Stands in for a NumPy generator, whose own methods cannot be replaced."""

    def __init__(self, real: Any, replacer: Replacer) -> None:
        self._real = real
        for framework, _, name, position, names in _SOURCES:
            if framework == "numpy" and hasattr(real, name):
                setattr(self, name, replacer.wrap(framework, getattr(real, name), position, names))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)


def _like(framework: str, real: Any, values: Array) -> Any:
    if framework == "numpy":
        return values.astype(real.dtype) if isinstance(real, np.ndarray) else float(values)
    if framework == "torch":
        return real.new_tensor(values)
    if framework == "jax":
        return sys.modules["jax"].numpy.asarray(values, real.dtype)
    return get_backend(framework).asarray(values, real.dtype.name)


def _namespaces(subject: Any) -> list[Any]:
    """The subject, the objects that it holds, their classes, and the modules that define them."""

    def held(thing: Any) -> list[Any]:
        things = (x for x in vars(thing).values() if not inspect.ismodule(x) and not inspect.isroutine(x))
        return [x for x in things if isinstance(getattr(x, "__dict__", None), dict)]

    objects = [subject] if hasattr(subject, "__dict__") else []
    objects += [inner for outer in objects for inner in held(outer)]
    classes = [kind for thing in objects for kind in type(thing).__mro__ if kind is not object]
    scripts = [
        each.__module__ for thing in objects for each in vars(thing).values() if inspect.isfunction(each)
    ]
    modules = [sys.modules[name] for name in scripts if name in sys.modules]
    modules += [sys.modules[kind.__module__] for kind in classes if kind.__module__ in sys.modules]
    return list({id(each): each for each in (*objects, *classes, *modules)}.values())


@contextlib.contextmanager
def eager(framework: str) -> Iterator[None]:
    """Run traced functions as plain Python, so that a model or a draw inside one is seen on every call."""
    if framework == "jax":
        with sys.modules["jax"].disable_jit():
            yield
    elif framework == "tensorflow":
        config = sys.modules["tensorflow"].config
        before = config.functions_run_eagerly()
        config.run_functions_eagerly(True)
        try:
            yield
        finally:
            config.run_functions_eagerly(before)
    elif framework == "torch" and "torch._dynamo" in sys.modules:
        with sys.modules["torch"].compiler.set_stance("force_eager"):
            yield
    else:
        yield


@contextlib.contextmanager
def replaced(subject: Any, numbers: Callable[[], Any]) -> Iterator[None]:
    """For reproductions: each of the subject's normal draws is what `numbers` then returns."""
    replacer = Replacer()
    replacer.start(Injection(np.empty(0)))
    replacer.next = lambda size: np.resize(np.array(numbers(), float), size)  # type: ignore[method-assign]
    with eager(getattr(subject, "framework", "numpy")), replacer.installed(subject):
        yield
