"""What passes between the checks and the place where a subject runs."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ..conventions import Conventions
from ..dtypes import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Description:
    """What a subject says about itself. A library has one for each configuration."""

    label: str
    component: str  # findings fold together across the configurations of one component
    framework: str
    dtypes: tuple[str, ...]
    dtypes_declared: bool
    first_step: int
    scalar_t: bool
    conventions: Conventions
    constructor: tuple[str, ...]
    methods: dict[str, tuple[str, ...]]  # the contract's arguments that each one names
    optional: dict[str, tuple[str, ...]]  # those of them that have defaults
    unfilled: tuple[str, ...] = ()  # other parameters with defaults, as "method(name)"
    data_rank: int | None = None
    data_shape: tuple[int, ...] | None = None
    step_counts: tuple[int, ...] | None = None
    sweep_schedules: tuple[str, ...] | None = None
    device: str = "cpu"  # as its framework names it
    target: str = ""  # code that sets `target` to what to give `alphabar.check`
    setup: str = ""  # code that makes `subject`, or the library's object, from `betas`
    bodies: dict[str, str] = field(default_factory=dict)  # a library's methods, as code that sets `got`

    @property
    def fixed(self) -> bool:
        return not {"betas", "alpha_bars"} & set(self.constructor)


@dataclass
class Family:
    """Everything behind one target."""

    name: str
    configurations: list[Description]
    versions: dict[str, str]
    left_out: list[str] = field(default_factory=list)


@dataclass
class Load:
    target: Any
    device: str
    steps: int | None
    dtypes: list[str]


@dataclass
class Create:
    """Make an instance the current one. The answer is its `betas` and `alpha_bars`, where it has them."""

    configuration: int
    schedule: str
    dtype: str
    tables: dict[str, Array]
    use: str  # instances are kept, one for each use, so that a method that spoils one spoils no other
    fresh: bool = False

    @property
    def key(self) -> tuple[int, str, str, str]:
        return self.configuration, self.use, self.schedule, self.dtype


@dataclass
class Injection:
    """Numbers to put in place of a subject's normal draws: these, over and over."""

    numbers: Array
    most: float = math.inf  # beyond this many, draws are real: code that rejects some would never end


@dataclass
class Calls:
    """Calls of one method on the current instance. Each gets its own reply."""

    method: str
    dtype: str
    arguments: list[dict[str, Any]]
    injections: list[Injection] | None = None
    compiled: bool = False


@dataclass
class ModelCall:
    """A loop asks for the model's output, and waits for an array, or for None, which stops it."""

    x_t: Array
    t: Array
    level: tuple[Array, Array] | None = None  # what the subject's `noise_level` says of t
    drawn: int = 0  # how many numbers have been replaced so far


Outcome = Literal["ok", "unsupported", "refused", "exception", "malformed", "protocol", "crash", "hang"]


@dataclass
class Reply:
    outcome: Outcome = "ok"
    result: Any = None
    message: str = ""
    changed: tuple[str, ...] = ()  # the arguments that the call wrote to
    drawn: int = 0  # how many numbers were replaced

    @property
    def fatal(self) -> bool:
        """Whether the subject had to be stopped."""
        return self.outcome in ("crash", "hang", "protocol")


class Lost(Exception):
    """The subject can no longer be reached."""

    def __init__(self, outcome: Outcome, message: str) -> None:
        super().__init__(message)
        self.reply = Reply(outcome, message=message)


class Channel(Protocol):
    """A line to a running subject. Both `send` and `receive` may raise `Lost`."""

    intercepts: bool  # whether injections can work
    volume: int  # how many numbers a statistical case may use

    def send(self, message: Any, timeout: float) -> None: ...
    def receive(self, timeout: float) -> Any: ...
    def close(self) -> None: ...
