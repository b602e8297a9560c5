"""Remembers which files have passed a slow check, so that it is spared those that are unchanged."""

import hashlib
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "stepdown-lint"


class Stamp:
    """For one check, of a file whose preprocessed text is as it is now, comments included."""

    def __init__(self, check: str, compile_command: list[str], directory: str) -> None:
        """`check` must differ whenever the check's verdict could."""
        preprocessed = subprocess.run(
            [*compile_command, "-E", "-C", "-P", "-dD"], cwd=directory, capture_output=True
        )
        facts = check.encode() + preprocessed.stdout + preprocessed.stderr
        self.path = FOLDER / hashlib.sha256(facts.replace(bytes(ROOT), b"")).hexdigest()

    def is_set(self) -> bool:
        return self.path.exists()

    def set(self) -> None:
        FOLDER.mkdir(parents=True, exist_ok=True)
        self.path.touch()
