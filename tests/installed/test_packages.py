"""The tarball and the .deb, and what is built against them."""

import json
import re
import shlex
import shutil

import numpy as np
import onnxruntime
import pytest
from conftest import BOOT, HERE, LENET, classify, run


def build(project, folder, *flags):
    run("cmake", "-S", project, "-B", folder, *flags)
    run("cmake", "--build", folder)


def assert_scores_of_zeros(printed):
    (wanted,) = onnxruntime.InferenceSession(LENET).run(
        None, {"image": np.zeros((1, 1, 28, 28), "f4")}
    )
    np.testing.assert_allclose(
        [float(line.split()[1]) for line in printed.splitlines()], wanted[0], atol=1e-4
    )


def test_the_tarball_carries_all_but_the_runtimes_and_says_which_it_needs(tree, tmp_path):
    assert re.search(r"glibc 2\.\d+ or newer", (tree / "REQUIREMENTS.txt").read_text())
    for file in (tree / "bin/stepdown", *tree.glob("lib/stepdown/*.so")):
        for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", file)):
            assert path.startswith(str(tree)) or re.match(r"lib(c|m|gcc_s|stdc\+\+)\.", name)
    assert "libstepdown.so.0]" in run("readelf", "-d", tree / "lib/libstepdown.so")
    assert classify(tree / "bin/stepdown") == {"onednn:0"}
    elsewhere = shutil.copytree(tree, tmp_path / "a folder/é", symlinks=True)
    (tmp_path / "link").symlink_to(elsewhere / "bin/stepdown")
    assert classify(tmp_path / "link", STEPDOWN_ISOLATE="on") == {"onednn:0"}


def test_the_deb_depends_on_onednn_and_works(tmp_path):
    (deb,) = HERE.glob("dist/*.deb")
    assert "libdnnl" in run("dpkg-deb", "--field", deb, "Depends")
    run("dpkg-deb", "--extract", deb, tmp_path)
    assert classify(tmp_path / "usr/bin/stepdown") == {"onednn:0"}


def test_the_examples_build_with_cmake(tree, tmp_path):
    examples = tree / "share/stepdown/examples"
    build(examples, tmp_path, f"-DCMAKE_PREFIX_PATH={tree}")
    for language in ("c", "cpp"):
        assert len((examples / f"classify.{language}").read_text().splitlines()) < 40
        assert_scores_of_zeros(run(tmp_path / f"classify_{language}", LENET))


def test_the_c_example_builds_with_pkg_config(tree, tmp_path):
    flags = run(
        "pkg-config", "--cflags", "--libs", "stepdown", PKG_CONFIG_PATH=tree / "lib/pkgconfig"
    )
    source = tree / "share/stepdown/examples/classify.c"
    run("cc", "-std=c99", "-pedantic-errors", source, *shlex.split(flags), "-o", tmp_path / "c")
    assert_scores_of_zeros(run(tmp_path / "c", LENET))


@pytest.mark.parametrize("source", ["tarball", "wheel"])
def test_a_new_plugin_builds_passes_and_does_real_work(tree, tmp_path, source):
    stepdown = tree / "bin/stepdown" if source == "tarball" else "stepdown"
    run(stepdown, "new-plugin", "acme", tmp_path)
    assert len((tmp_path / "plugin.cpp").read_text().splitlines()) < 150
    build(tmp_path, tmp_path / "build")
    run(stepdown, "check-plugin", tmp_path / "build/libstepdown_acme.so")
    assert classify(stepdown, STEPDOWN_PLUGIN_PATH=tmp_path / "build") == {"acme:0", "onednn:0"}
    refusal = json.loads(run(stepdown, "new-plugin", "other", tmp_path, "--json", status=1))
    assert refusal["error"]["code"] == "file.unwritable"


def test_a_new_plugin_with_its_own_memory_passes_logs_and_does_real_work(tree, tmp_path):
    stepdown = tree / "bin/stepdown"
    run(stepdown, "new-plugin", "acme", tmp_path, "--own-memory")
    build(tmp_path, tmp_path / "build")
    checked = run(stepdown, "check-plugin", tmp_path / "build/libstepdown_acme.so")
    assert "open files and the device's memory" in checked
    found = {"STEPDOWN_PLUGIN_PATH": tmp_path / "build"}
    assert "NPU 0  Stand-in; plugin 0.1.0" in run(tree / "bin/rtinfo", **found)
    assert "acme:0" in classify(stepdown, STEPDOWN_BACKENDS="acme", **found)
    command = shlex.join(map(str, [stepdown, "run", LENET, "-i", BOOT, "--isolate"]))
    printed = run("sh", "-c", command + " 2>&1", STEPDOWN_PLUGIN_LOG="debug", **found)
    assert "stepdown: acme:0: opened device 0" in printed


def test_a_fault_in_a_sanitized_plugin_is_found_and_rerun_with_a_stack(tree, tmp_path):
    stepdown = tree / "bin/stepdown"
    run(stepdown, "new-plugin", "acme", tmp_path)
    source = tmp_path / "plugin.cpp"
    right = "y[i] = x[i] < 0 ? 0 : x[i];"
    reads_too_far = "y[i] = x[i] < 0 || x[i + 1] == 12345 ? 0 : x[i];"
    source.write_text(source.read_text().replace(right, reads_too_far))
    build(tmp_path, tmp_path / "build", "-DCMAKE_CXX_FLAGS=-fsanitize=address -g")
    plugin = tmp_path / "build/libstepdown_acme.so"
    checks = json.loads(run(stepdown, "check-plugin", plugin, "--json", status=1))["checks"]
    assert [each["name"] for each in checks if not each["passed"]] == ["ops"]
    printed = run("sh", "-c", f"{tree}/bin/{checks[-1]['rerun']} 2>&1", status=1)
    assert "heap-buffer-overflow" in printed
    assert "plugin.cpp:13" in printed


def test_the_plugin_in_c_builds_passes_and_does_real_work(tree, tmp_path):
    build(tree / "share/stepdown/examples/openblas", tmp_path, f"-DCMAKE_PREFIX_PATH={tree}")
    run(tree / "bin/stepdown", "check-plugin", tmp_path / "libstepdown_openblas.so")
    assert "openblas:0" in classify(tree / "bin/stepdown", STEPDOWN_PLUGIN_PATH=tmp_path)
