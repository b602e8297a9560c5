"""Puts the package's programs on the PATH."""

import os
import signal
import sys
from pathlib import Path


def become(name: str) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    os.execv(Path(__file__).parent / "bin" / name, [name, *sys.argv[1:]])


def rtinfo() -> None:
    become("rtinfo")


def stepdown() -> None:
    become("stepdown")
