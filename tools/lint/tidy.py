"""Runs clang-tidy on every file of a build, except those that passed before and are unchanged.

A file is unchanged if its preprocessed text, comments included, the checks and clang-tidy are.
"""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from stamps import Stamp


def stamp_for(entry: dict[str, str]) -> Stamp:
    command = shlex.split(entry["command"])
    at = command.index("-o")
    version = subprocess.check_output(["clang-tidy", "--version"], text=True)
    checks = subprocess.check_output(
        ["clang-tidy", "--dump-config", entry["file"], "--"], text=True
    )
    return Stamp(version + checks, [*command[:at], *command[at + 2 :]], entry["directory"])


def passes(build: str, entry: dict[str, str]) -> bool:
    stamp = stamp_for(entry)
    if stamp.is_set():
        return True
    result = subprocess.run(
        ["clang-tidy", "--quiet", "-p", build, entry["file"]], capture_output=True, text=True
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.set()
    return True


def main(build: str) -> int:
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
