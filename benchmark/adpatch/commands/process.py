"""How the program behaves as a process: when its output is closed, and when it is told to stop."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class _Closable:
    """An output whose reader may leave, as `head` does. The command goes on, and keeps its own exit code."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        self._unless_closed(lambda: self.stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._unless_closed(self.stream.flush)

    def _unless_closed(self, action: Callable[[], object]) -> None:
        try:
            action()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())


@contextmanager
def well_behaved() -> Iterator[None]:
    """Within the block, a closed output is no error, and SIGTERM also ends the processes that a sampler started."""
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream is not None:
                closable: Any = _Closable(stream)
                stack.enter_context(redirect(closable))
                stack.callback(closable.flush)
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _terminate))
        yield


def _terminate(number: int, _: object) -> None:
    from adpatch.execution.workers.worker import kill_descendants

    kill_descendants(os.getpid())
    os._exit(128 + number)  # an exception would be caught as a plugin's own
