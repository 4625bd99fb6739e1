"""Signals that ask a training to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


@contextmanager
def noting_signals(received: list[int]) -> Iterator[None]:
    """Only notes each signal, so that the training can stop between two steps, where its state is whole."""
    caught = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    previous = [signal.signal(number, lambda number, frame: received.append(number)) for number in caught]
    try:
        yield
    finally:
        for number, handler in zip(caught, previous, strict=True):
            signal.signal(number, handler)
