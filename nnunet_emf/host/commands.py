"""Calling nnU-Net's own commands."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points
from types import FrameType

from nnunet_emf.errors import UserError


def command_line(name: str, arguments: Sequence[object]) -> list[str]:
    """The command in this Python, whatever PATH holds. Started with -c, its workers need not import it again."""
    (entry,) = {(each.module, each.attr) for each in entry_points(group="console_scripts", name=name)}
    start = f"import sys; sys.argv[0] = {name!r}; from {entry[0]} import {entry[1]}; {entry[1]}()"
    return [sys.executable, "-P", "-c", start, *map(str, arguments)]


def start_host(name: str, arguments: Sequence[object], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command_line(name, arguments), env={**os.environ, **environment})


def _wait_passing_on_stops(process: subprocess.Popen[bytes]) -> int:
    """SIGTERM may reach this process alone. It goes to the command first, and takes its course here afterwards."""
    received = []

    def pass_on(number: int, frame: FrameType | None) -> None:
        received.append(number)
        process.send_signal(number)

    previous = signal.signal(signal.SIGTERM, pass_on)
    try:
        return process.wait()
    except BaseException:
        # On Windows, the console has given Ctrl-C to the command too, and SIGTERM would kill it before it saves.
        if sys.platform != "win32":
            process.send_signal(signal.SIGTERM)
        process.wait()
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)
        if received:
            signal.raise_signal(signal.SIGTERM)


def run_host(name: str, *arguments: object, environment: Mapping[str, str] | None = None) -> None:
    """Shows and runs the command. If this process is asked to stop, the command is too, and has time to save."""
    shown = [f"{key}={shlex.quote(value)}" for key, value in (environment or {}).items() if value]
    print("$", *shown, shlex.join([name, *map(str, arguments)]), flush=True)
    if status := _wait_passing_on_stops(start_host(name, arguments, environment or {})):
        raise UserError(f"{name} ended with status {status}. Its messages are above.")


def default_device() -> str:
    from nnunet_emf.networks.devices import choose_device

    return choose_device(None).type
