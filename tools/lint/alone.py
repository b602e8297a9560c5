"""Checks that each file compiles by itself, although the build compiles a folder as one unit.

In such a unit a file can lean on what its neighbours include, and its private names meet theirs.
This writes each file's own compile command to BUILD/clangd, where .clangd points, looks for private
names that two files of a unit share, and runs each command. --only-write stops after the first
step, and --only-names after the second.
"""

import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from os import cpu_count
from pathlib import Path

from stamps import Stamp

ROOT = Path(__file__).resolve().parents[2]

QUOTED_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
PRIVATE_PART = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
# As clang-format lays them out, from the first column: a type, or a function or a variable.
DEFINITION = re.compile(
    r"^(?:struct|class|enum class|enum) (?:alignas\(\w+\) )?(\w+)\b(?!::)"
    r"|^(?!using |template |namespace |static_assert)[\w\[][^(=;{\n]*?"
    r"[ *&](\w+)(?:\[\w*\])?(?:\(| =|\{|;)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Command:
    file: Path
    directory: str
    compiler_and_flags: tuple[str, ...]

    @property
    def arguments(self) -> list[str]:
        return [*self.compiler_and_flags, str(self.file)]


def units_of(build: Path) -> list[list[Command]]:
    """For each compilation in the build, a command for each of the project's files in it."""
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        words = shlex.split(entry["command"])
        flags = tuple(words[: words.index("-o")])
        if source.parent.name == "Unity":
            files = [Path(each) for each in QUOTED_INCLUDE.findall(source.read_text())]
        else:
            files = [] if source.is_relative_to(build) else [source]
        units.append([Command(file.resolve(), entry["directory"], flags) for file in files])
    return units


def header_commands(sources: list[Command]) -> list[Command]:
    """For the headers that no source includes first. Each gets the flags of one that uses it."""
    checked = set()
    users: dict[Path, Command] = {}
    for source in sources:
        text = source.file.read_text()
        first = re.search(r"^#include .(.+).$", text, re.MULTILINE)
        if first:
            checked.add(ROOT / first[1])
        pending = QUOTED_INCLUDE.findall(text)
        while pending:
            header = ROOT / pending.pop()
            if header.suffix == ".hpp" and header.is_file() and header not in users:
                users[header] = source
                pending += QUOTED_INCLUDE.findall(header.read_text())
    # By way of an empty file, since a compiler objects to `#pragma once` in its main file.
    return [
        replace(
            user,
            file=header,
            compiler_and_flags=(*user.compiler_and_flags, "-x", "c++", "/dev/null", "-include"),
        )
        for header, user in users.items()
        if header not in checked
    ]


def compiles(command: Command) -> bool:
    stamp = Stamp("alone", command.arguments, command.directory)
    if stamp.is_set():
        return True
    result = subprocess.run(
        [*command.arguments, "-fsyntax-only", "-w"],
        cwd=command.directory,
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        print(
            f"{command.file.relative_to(ROOT)} doesn't compile alone:\n{result.stderr}", flush=True
        )
        return False
    stamp.set()
    return True


def private_names(text: str) -> set[str]:
    parts = PRIVATE_PART.findall(text)
    return {found[1] or found[2] for part in parts for found in DEFINITION.finditer(part)}


def collisions(unit: list[Command]) -> list[str]:
    """Two functions of one name compile, as overloads, and a call may reach the wrong one."""
    owners = defaultdict(list)
    for command in unit:
        for name in private_names(command.file.read_text()):
            owners[name].append(str(command.file.relative_to(ROOT)))
    return [
        f"`{name}` is private to each of {' and '.join(files)}"
        for name, files in sorted(owners.items())
        if len(files) > 1
    ]


def write_for_clangd(sources: list[Command], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    entries = [
        {"directory": each.directory, "file": str(each.file), "arguments": each.arguments}
        for each in sources
    ]
    (folder / "compile_commands.json").write_text(json.dumps(entries, indent=1))


def main(build: Path, only_write: bool, only_names: bool) -> int:
    units = units_of(build)
    sources = list({command.file: command for unit in units for command in unit}.values())
    write_for_clangd(sources, build / "clangd")
    if only_write:
        return 0

    shared_names = [line for unit in units for line in collisions(unit)]
    for line in shared_names:
        print(line, flush=True)
    if only_names:
        return 1 if shared_names else 0

    # The build itself has shown it of a file that is a whole unit.
    whole_units = {unit[0].file for unit in units if len(unit) == 1}
    commands = [each for each in sources if each.file not in whole_units] + header_commands(sources)
    with ThreadPoolExecutor(cpu_count()) as pool:
        results = list(pool.map(compiles, commands))
    print(f"{sum(results)} of {len(results)} files compile alone")
    return 0 if all(results) and not shared_names else 1


if __name__ == "__main__":
    flags = sys.argv[2:]
    sys.exit(main(Path(sys.argv[1]).resolve(), "--only-write" in flags, "--only-names" in flags))
