"""Runs clang-tidy on every file of a build, except those that passed before and are unchanged.

A file is unchanged if its preprocessed text, comments included, the checks and clang-tidy are.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "stepdown-tidy"


def fingerprint(entry: dict[str, str]) -> str:
    command = shlex.split(entry["command"])
    at = command.index("-o")
    outputs = [
        subprocess.run(each, cwd=entry["directory"], capture_output=True, check=True).stdout
        for each in (
            [*command[:at], *command[at + 2 :], "-E", "-C", "-P", "-dD"],
            ["clang-tidy", "--version"],
            ["clang-tidy", "--dump-config", entry["file"], "--"],
        )
    ]
    return hashlib.sha256(b"".join(outputs).replace(bytes(ROOT), b"")).hexdigest()


def passes(build: str, entry: dict[str, str]) -> bool:
    stamp = PASSED / fingerprint(entry)
    if stamp.exists():
        return True
    result = subprocess.run(
        ["clang-tidy", "--quiet", "-p", build, entry["file"]], capture_output=True, text=True
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main(build: str) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    listed = json.loads((Path(build) / "compile_commands.json").read_text())
    # That one is only the numbers of the GPU kernels' image.
    entries = {
        each["file"]: each for each in listed if not each["file"].endswith("/kernels.c")
    }.values()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(partial(passes, build), entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
