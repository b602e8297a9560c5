"""What the scripts that the kit's cases start have in common."""

import importlib
import os
import sys
import threading
from typing import Any, NoReturn

SKIPPED = 77  # The exit status that skips the case.
IS_SIMULATED = "GPUSIM_ROOT" in os.environ


def note(text: str) -> None:
    """Adds a line to the report."""
    print(f"[ NOTE ] {text}", flush=True)


def skip(why: str) -> NoReturn:
    note(why)
    sys.exit(SKIPPED)


def import_or_skip(name: str) -> Any:
    """On a cold disk this can take minutes, and the kit takes silence for a hang."""
    done = threading.Event()

    def keep_talking() -> None:
        for _ in range(12):
            if done.wait(15):
                return
            print(f"Still importing {name}.", flush=True)

    threading.Thread(target=keep_talking, daemon=True).start()
    try:
        return importlib.import_module(name)
    except ImportError as error:
        skip(f"{sys.executable} can't import {name}: {error}")
    finally:
        done.set()


def torch_device() -> str:
    """Where PyTorch is to work. It can't use the simulated GPU."""
    torch = import_or_skip("torch")
    if IS_SIMULATED:
        return "cpu"
    if not torch.cuda.is_available():
        skip(f"PyTorch {torch.__version__} finds no CUDA device.")
    return "cuda"
