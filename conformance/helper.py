"""A second process, which checks a library's configurations from the last while the runner takes the first.

The runner never waits for it, and checks whatever it has not delivered. So it may fail in any way.
"""

import contextlib
import math
import threading
from collections.abc import Iterator

from .findings import Examined
from .subjects.channels import ProcessChannel
from .subjects.messages import Lost


@contextlib.contextmanager
def helped(*request: object) -> Iterator[dict[int, Examined]]:
    """Gives the configurations that are done, by their number. `request` is for `runner.help_with`."""
    channel, done = ProcessChannel(f"{__package__}.runner"), dict[int, Examined]()

    def collect() -> None:
        with contextlib.suppress(Lost, ValueError):  # the second is from a pipe that has been closed
            channel.send(request, math.inf)
            while True:
                done.update(channel.receive(math.inf))

    threading.Thread(target=collect, daemon=True).start()
    with contextlib.closing(channel):
        yield done
