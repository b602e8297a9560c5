"""A small app with a CMake project of its own, and how to tell what it ran on."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from conftest import LENET, run

# Both C99 and C++11. It prints the backend, its C++ standard, and the scores of a blank picture.
SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <stepdown/stepdown.h>
#ifdef __cplusplus
#define STANDARD __cplusplus
#else
#define STANDARD 0L
#endif

static void check(stepdown_error* error) {
  if (error == NULL) return;
  const stepdown_reason* why = stepdown_error_reason(error);
  fprintf(stderr, "%s %s [%s]\n", why->message, why->remedy, why->code);
  exit(1);
}

int main(int argc, char** argv) {
  static float pixels[28 * 28];
  const int64_t shape[] = {1, 1, 28, 28};
  const stepdown_tensor input = {sizeof input, "image", STEPDOWN_FLOAT32, 4, shape, pixels,
                                 sizeof pixels};
  stepdown_session* session = NULL;
  stepdown_outputs* outputs = NULL;
  char* backend = NULL;
  check(stepdown_session_open(argv[argc - 1], NULL, &session));
  check(stepdown_session_run(session, &input, 1, NULL, &outputs));
  check(stepdown_session_backend(session, &backend));
  printf("%s %ld", backend, STANDARD);
  for (int i = 0; i < 10; ++i)
    printf(" %f", ((const float*)stepdown_outputs_get(outputs, 0)->data)[i]);
  return 0;
}
"""
RUNTIMES = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")


def write_project(folder, body, languages="C", **files):
    """Names of `files` have _ for the dot."""
    folder.mkdir(parents=True, exist_ok=True)
    start = f"cmake_minimum_required(VERSION 3.16)\nproject(app {languages})\n"
    (folder / "CMakeLists.txt").write_text(start + body)
    for name, text in {"app_c": SOURCE, "app_cpp": SOURCE, **files}.items():
        (folder / name.replace("_", ".")).write_text(text)
    return folder


def configure(project, *flags):
    run("cmake", "-S", project, "-B", project / "build", *flags)
    return project / "build"


def failure_of(*command, **variables):
    """What a command that must fail says, on one line."""
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode != 0
    return " ".join((done.stdout + done.stderr).split())


def scores_of_zeros():
    blank = {"image": np.zeros((1, 1, 28, 28), "f4")}
    return onnxruntime.InferenceSession(LENET).run(None, blank)[0][0]


@dataclass
class Visit:
    backend: str
    standard: int
    warnings: list[str]


def visit(app, **variables):
    """Runs the app, and checks its answer."""
    env = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run([app, LENET], capture_output=True, text=True, env=env, timeout=600)
    assert done.returncode == 0, done.stderr
    backend, standard, *scores = done.stdout.split()
    np.testing.assert_allclose([float(each) for each in scores], scores_of_zeros(), atol=1e-5)
    return Visit(backend, int(standard), done.stderr.splitlines())


def loaded_by(app, logs):
    """What the loader says that it started, in the app and in its workers, for `onednn`."""
    logs.mkdir()
    variables = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": logs / "log", "STEPDOWN_CACHE_DIR": logs}
    made = visit(app, STEPDOWN_BACKENDS="onednn", **variables)
    text = "".join(log.read_text() for log in logs.glob("log.*"))
    started = re.findall(r"(?:calling init|initialize program): (.+)", text)
    return made, {Path(each).resolve() for each in started}


def assert_stands_alone(app, root, logs):
    """The app runs on oneDNN, isolated too, and loads nothing from outside `root`."""
    made, loaded = loaded_by(app, logs)
    for each in (made, visit(app, STEPDOWN_ISOLATE="on")):
        assert (each.backend, each.warnings) == ("onednn:0", [])
    outside = [each for each in loaded if not each.is_relative_to(root)]
    assert [each for each in outside if not RUNTIMES.match(each.name)] == []
    for start in ("libstepdown.so", "stepdown-worker", "libdnnl", "libgomp"):
        assert any(each.name.startswith(start) for each in loaded)
