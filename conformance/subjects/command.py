"""A subject in any language, behind the JSON-lines protocol of spec/protocol.md."""

import re
from collections import deque
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import UNSET

from ..dtypes import DTYPES, Array, rounded
from ..errors import CannotRun
from ..limits import MAX_LINE_BYTES
from ..ops import ARGUMENTS
from . import shell
from .child import Child
from .describe import description
from .messages import Calls, Create, Family, Load, Lost, ModelCall, Reply
from .wire import PROTOCOL, Answer, Greeting, ModelRequest, Tensor, wire

_BARE = re.compile(rb"[\[,:]\s*-?(nan|inf)", re.IGNORECASE)


class CommandChannel:
    """Translates the host's messages into lines, and lines into replies."""

    intercepts = False
    volume = 150_000

    def __init__(self, command: str) -> None:
        self.command, self.dtype = command, "float32"
        self._waiting: deque[dict[str, Any]] = deque()
        self._asked: dict[str, Any] = {}
        try:
            words = shell.words(command)
            if not words:
                raise ValueError("it is empty")
            self.child = Child(words)
        except (OSError, ValueError) as error:
            raise CannotRun(f"cannot start the command {command!r}: {error}") from error

    def send(self, message: Any, timeout: float) -> None:
        if isinstance(message, Load):
            self._waiting.append({"request": "describe", "protocol": PROTOCOL})
        elif isinstance(message, Create):
            self._waiting.append({"request": "create", "dtype": message.dtype, "arguments": message.tables})
        elif isinstance(message, Calls):
            self.dtype = message.dtype
            call = {"request": "call", "method": message.method, "dtype": message.dtype}
            self._waiting.extend(call | {"arguments": self._rounded(each)} for each in message.arguments)
        elif message is None:
            raise Lost("exception", "the loop was stopped")
        else:
            self._waiting.appendleft({"request": "model_output"} | self._rounded({"output": message}))

    def _rounded(self, arguments: dict[str, Any]) -> dict[str, Any]:
        floats = {k: x for k, x in arguments.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f"}
        return arguments | {name: rounded(x, self.dtype) for name, x in floats.items()}

    def receive(self, timeout: float) -> Any:
        request = self._waiting.popleft()
        if request["request"] != "model_output":
            self._asked = request
        with self.child.within(timeout):
            self.child.input.write(msgspec.json.encode(request, enc_hook=wire) + b"\n")
            self.child.input.flush()
            if not (line := self.child.output.readline(MAX_LINE_BYTES + 1)):
                raise EOFError
        try:
            if len(line) > MAX_LINE_BYTES:
                raise ValueError(f"a line is over the limit of {MAX_LINE_BYTES >> 20} MiB")
            if not line.endswith(b"\n"):
                raise ValueError("a reply must end with a newline")
            return self._reply(msgspec.json.decode(line, type=Answer))
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            shown = line[:300].decode(errors="replace").rstrip() + ("…" if len(line) > 300 else "")
            hint = ' (a number that is not finite is "nan", "inf" or "-inf")' * bool(_BARE.search(line))
            raise Lost("protocol", f"{error}{hint}. The line was: {shown or 'empty'}") from error

    def _reply(self, answer: Answer) -> Reply | ModelCall:
        given = [name for name in answer.__struct_fields__ if getattr(answer, name) is not UNSET]
        if len(given) != 1:
            raise ValueError(f"a line must have exactly one of {', '.join(answer.__struct_fields__)}")
        if isinstance(answer.model, ModelRequest):
            if "model" not in ARGUMENTS.get(self._asked.get("method", ""), ()):
                raise ValueError("only a method that is given `model` may call the model")
            t = answer.model.t
            return ModelCall(
                self._data(answer.model.x_t), t.array() if isinstance(t, Tensor) else np.array(t)
            )
        if answer.result is UNSET:
            outcomes: dict[str, Any] = {
                "error": "exception",
                "refused": "refused",
                "unsupported": "unsupported",
            }
            return Reply(outcomes[given[0]], message=f"{given[0]}: {getattr(answer, given[0])[:2000]}")
        return Reply(result=self._result(answer.result))

    def _result(self, result: Any) -> Any:
        method = self._asked.get("method")
        if self._asked["request"] == "describe":
            return self._family(msgspec.convert(result, Greeting))
        if self._asked["request"] == "create":
            tables = msgspec.convert(result, dict[Literal["betas", "alpha_bars"], Tensor])
            return {name: x.array() for name, x in tables.items()}
        if method == "path_terms":
            return {name: self._data(x) for name, x in msgspec.convert(result, dict[str, Tensor]).items()}
        if method == "noise_level":
            return tuple(each.array() for each in msgspec.convert(result, tuple[Tensor, Tensor]))
        if method == "q_posterior":
            return tuple(map(self._data, msgspec.convert(result, tuple[Tensor, Tensor])))
        tensor = msgspec.convert(result, Tensor)
        return tensor.array() if method == "timesteps" else self._data(tensor)

    def _data(self, tensor: Tensor) -> Array:
        """JSON has one kind of number, so the call's dtype is taken on trust."""
        return tensor.array().astype(DTYPES[self.dtype])

    def _family(self, greeting: Greeting) -> Family:
        for method, names in greeting.methods.items():
            if method not in ARGUMENTS:
                raise ValueError(f"there is no method {method!r}; there are {', '.join(ARGUMENTS)}")
            if unknown := set(names) - set(ARGUMENTS[method]):
                raise ValueError(
                    f"{method} has no argument {min(unknown)!r}; it has {', '.join(ARGUMENTS[method])}"
                )
        methods = {method: tuple(names) for method, names in greeting.methods.items()}
        optional: dict[str, tuple[str, ...]] = {
            method: tuple(x for x in ARGUMENTS[method] if x.endswith("_noise")) for method in methods
        }
        about = description(msgspec.structs.asdict(greeting), tuple(greeting.constructor), methods, optional)
        return Family(greeting.name or self.command, [about], {})

    def close(self) -> None:
        self.child.close()
