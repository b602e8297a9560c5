"""Checks and times both GPU plugins on this machine's GPU, and writes one report."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

BACKENDS = ("cudnn", "cublas")
PEERS = ("ONNX Runtime", "PyTorch")
SUITES = (
    ("ONNX's node tests", "conformance_tests", "Strictly*{}"),
    ("Ops against reference", "gpu_tests", "Gpu/Kernels*{}"),
    ("Five architectures against reference", "gpu_tests", "Gpu/Architectures*"),
)
SETTINGS = (("float32", 1), ("float32", 8), ("float16", 8))
Finished = subprocess.CompletedProcess[str]


def run(*command: object, limit: float = 300, **variables: str) -> Finished:
    """A hang is a failure like any other: the rest of the report is still wanted."""
    words = [str(word) for word in command]
    try:
        return subprocess.run(
            words, capture_output=True, text=True, timeout=limit, env=os.environ | variables
        )
    except subprocess.TimeoutExpired:
        return Finished(words, 1, "", f"No answer in {limit} seconds.")


class Check:
    def __init__(self, build: Path, report: Path) -> None:
        self.build = build
        self.report = report
        self.passed = True
        self.notes: dict[str, None] = {}
        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_text("")

    def say(self, text: str) -> None:
        print(text, flush=True)
        with self.report.open("a") as file:
            print(text, file=file)

    def survey(self) -> list[str]:
        """The usable backends."""
        rtinfo = self.build / "bin/rtinfo"
        self.say(f"# GPU check\n\n```\n{run(rtinfo, '--refresh').stdout}```")
        usable = [name for name in BACKENDS if run(rtinfo, "--require", name).returncode == 0]
        self.passed = len(usable) == len(BACKENDS)
        return usable

    def test(self, backends: list[str]) -> None:
        self.say("\n## Tests\n")
        for title, program, pattern in SUITES:
            wanted = ":".join(pattern.format(backend) for backend in backends)
            command = (
                self.build / "tests" / program,
                f"--gtest_filter={wanted}",
                "--gtest_brief=1",
            )
            done = run(*command, STEPDOWN_TEST_MACHINE="real")
            good = done.returncode == 0 and "[  PASSED  ] 0 tests" not in done.stdout
            self.passed = self.passed and good
            self.say(f"- {title}: {'passed' if good else 'FAILED'}")
            if not good:
                self.say(f"\n```\n{(done.stdout + done.stderr)[-6000:]}\n```\n")

    def time_ours(self, model: Path, backend: str) -> float | None:
        flags = ("--backends", backend, "--strict", "--seconds", 0.5, "--json")
        done = run(self.build / "bin/stepdown", "bench", model, *flags, limit=60)
        if done.returncode == 0:
            return float(json.loads(done.stdout)["results"][0]["median_ms"])
        self.passed = False
        self.notes[f"{backend} FAILED on {model.stem}: {done.stderr.strip()}"] = None
        return None

    def time_peer(self, peer: str, folder: Path, kind: str, batch: int) -> dict[str, float]:
        done = run(sys.executable, Path(__file__).with_name("peers.py"), peer, folder, kind, batch)
        if done.returncode == 0:
            return dict(json.loads(done.stdout.splitlines()[-1]))
        self.notes[f"{peer} was not timed: {done.stderr.strip().rpartition(chr(10))[2]}"] = None
        return {}

    def time(self, backends: list[str]) -> None:
        self.say("\n## Times\n\nMedian milliseconds from host memory to host memory, TF32 off.\n")
        titles = ["Model", "Type", "Batch", *backends, *PEERS, "Speed against the faster peer"]
        self.say(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
        for kind, batch in SETTINGS:
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                run(
                    self.build / "tests/write_architectures", folder, kind, batch
                ).check_returncode()
                peers = [self.time_peer(peer, folder, kind, batch) for peer in PEERS]
                for model in sorted(folder.iterdir()):
                    ours = [self.time_ours(model, backend) for backend in backends]
                    theirs = [times.get(model.stem) for times in peers]
                    ratio = None
                    if ours[0] and any(theirs):
                        ratio = min(filter(None, theirs)) / ours[0]
                    cells = [f"{each:.2f}" if each else "-" for each in (*ours, *theirs, ratio)]
                    self.say(f"| {model.stem} | {kind} | {batch} | {' | '.join(cells)} |")
        self.say("".join(f"\n- {note}" for note in self.notes))

    def finish(self) -> None:
        details = run(self.build / "bin/rtinfo", "--verbose").stdout
        with self.report.open("a") as file:
            print(f"\n## Details\n\n```\n{details}```", file=file)
        self.say(f"\nThe check {'passed' if self.passed else 'FAILED'}.")
        print(f"The report is in {self.report}.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev gpu-check", description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help=argparse.SUPPRESS)
    parser.add_argument("--report", type=Path, default=Path("build/gpu-check.md"))
    parser.add_argument("--only", choices=("tests", "times"))
    arguments = parser.parse_args()
    check = Check(arguments.build, arguments.report)
    backends = check.survey()
    if not backends:
        check.say("\nNeither GPU backend is usable, so there is nothing to check.")
    if backends and arguments.only != "times":
        check.test(backends)
    if backends and arguments.only != "tests":
        check.time(backends)
    check.finish()
    return 0 if check.passed else 1


if __name__ == "__main__":
    sys.exit(main())
