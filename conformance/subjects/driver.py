"""Drives a subject over a channel, and starts it again after a crash or a hang."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..dtypes import Array
from ..errors import CannotRun
from .messages import Calls, Channel, Create, Family, Load, Lost, ModelCall, Reply

Model = Callable[[ModelCall], Array | None]


class Driver:
    def __init__(
        self, connect: Callable[[], Channel], load: Load, load_timeout: float, timeout: float
    ) -> None:
        self._connect, self._load, self._load_timeout, self.timeout = connect, load, load_timeout, timeout
        self._channel: Channel | None = None
        self._wanted: Create | None = None
        self._current: Create | None = None
        self.intercepts, self.volume = False, 0

    def start(self) -> None:
        """Begin to load, without waiting for it."""
        self._channel = self._connect()
        self.intercepts, self.volume = self._channel.intercepts, self._channel.volume
        self._channel.send(self._load, self._load_timeout)

    def family(self) -> Family:
        assert self._channel is not None
        try:
            reply: Reply = self._channel.receive(self._load_timeout)
        except Lost as lost:
            reply = lost.reply
        if reply.outcome != "ok":
            how = "it breaks the protocol: " if reply.outcome == "protocol" else ""
            raise CannotRun(f"cannot load the subject: {how}{reply.message}")
        family: Family = reply.result
        return family

    def _live(self) -> Channel:
        if self._channel is None:
            try:
                self.start()
                self.family()
            except CannotRun as error:
                raise Lost("crash", f"it could not be started again: {error}") from error
        assert self._channel is not None
        return self._channel

    def _exchange(self, message: Any, count: int, model: Model | None = None) -> list[Reply]:
        """`count` replies, or fewer if the last of them is the subject's end."""
        replies: list[Reply] = []
        try:
            channel = self._live()
            channel.send(message, self.timeout)
            while len(replies) < count:
                answer = channel.receive(self.timeout)
                if isinstance(answer, ModelCall):
                    channel.send(model(answer) if model else None, self.timeout)
                else:
                    replies.append(answer)
        except Lost as lost:
            self.close()
            replies.append(lost.reply)
        return replies

    def create(self, request: Create) -> Reply:
        (reply,) = self._exchange(request, 1)
        self._wanted = replace(request, fresh=False)
        self._current = request if reply.outcome == "ok" else None
        return reply

    def holds(self, request: Create) -> bool:
        return self._current is not None and not self._current.fresh and self._current.key == request.key

    def call(self, calls: Calls, model: Model | None = None) -> list[Reply]:
        if self._current is None and self._wanted is not None:
            reply = self.create(self._wanted)
            if reply.outcome != "ok":
                return [reply]
        return self._exchange(calls, len(calls.arguments), model)

    def close(self) -> None:
        channel, self._channel, self._current = self._channel, None, None
        if channel is not None:
            channel.close()
