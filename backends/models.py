"""Calling a user's model, and checking what it returns."""

from typing import Any

from alphabar.backends.adapters.base import Array, Function
from alphabar.backends.conventions import Conventions
from alphabar.backends.operands import Operands


class Model:
    """Takes the state in the working dtype, and gives (output, fraction or None) in that dtype.

    The user's function sees the data's dtype. With a learned variance it returns a pair.
    """

    def __init__(self, function: Function, operands: Operands, conventions: Conventions) -> None:
        if not callable(function):
            raise TypeError(f"model must be callable as model(x_t, t); got {function!r:.60}")
        self.function, self.operands, self.conventions = function, operands, conventions
        self.backend, self.working = operands.backend, operands.working
        self.narrow, self.learned = operands.dtype != operands.working, conventions.learned

    def __call__(self, x: Array, t: Array) -> tuple[Array, Array]:
        output, fraction = self.function(self.operands.result(x) if self.narrow else x, t), None
        if self.learned:
            if not (isinstance(output, tuple | list) and len(output) == 2):
                raise TypeError(
                    f"with variance={self.conventions.variance!r} the model must return (output, fraction); "
                    f"got {type(output).__name__}"
                )
            output, fraction = output[0], self.operands.fraction(output[1], x)
        if type(output) is not type(x) or output.dtype != x.dtype or output.shape != x.shape:
            output = self._converted(output, x)
        return output, fraction

    def _converted(self, output: Any, x: Array) -> Array:
        if not hasattr(output, "shape"):
            hint = "; return its .sample" if hasattr(output, "sample") else ""
            raise TypeError(f"the model must return an array; got {type(output).__name__}{hint}")
        return self.operands.batch(**{"x_t": x, "the model's output": output})[1]
