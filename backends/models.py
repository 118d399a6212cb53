"""Calling a user's model, and checking what it returns."""

from typing import Any

from alphabar.backends.adapters.base import Array, Function
from alphabar.backends.arrays import Arrays


class Model:
    """Takes a state in the working dtype, and gives (output, fraction or None) in that dtype.

    The user's function sees the data's dtype, and may keep or change what it is given. With a `learned`
    variance it returns a pair, whose fraction is dropped unless it is `needed`.
    """

    def __init__(self, function: Function, arrays: Arrays, learned: str | None, needed: bool = True) -> None:
        if not callable(function):
            raise TypeError(f"model must be callable as model(x_t, t); got {function!r:.60}")
        self.function, self.arrays, self.learned, self.needed = function, arrays, learned, needed
        self.narrow, self.alike = arrays.dtype != arrays.working, arrays.backend.alike

    def __call__(self, x: Array, t: Array, like: Array) -> tuple[Array, Array]:
        """`like` is an array of x's kind that the function cannot have changed."""
        output, fraction = self.function(self.arrays.result(x) if self.narrow else x, t), None
        if self.learned:
            if not (isinstance(output, tuple | list) and len(output) == 2):
                raise TypeError(
                    f"with variance={self.learned!r} the model must return (output, fraction); "
                    f"got {type(output).__name__}"
                )
            output, given = output
            fraction = self.arrays.fraction(given, like, self.learned) if self.needed else None
        return output if self.alike(output, like) else self._converted(output, like), fraction

    def _converted(self, output: Any, x: Array) -> Array:
        if not hasattr(output, "shape"):
            hint = "; return its .sample" if hasattr(output, "sample") else ""
            raise TypeError(f"the model must return an array; got {type(output).__name__}{hint}")
        return self.arrays.batch(**{"x_t": x, "the model's output": output})[1]
