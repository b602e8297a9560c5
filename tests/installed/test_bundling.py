"""stepdown_bundle() from each package, and what an app hears when files were left behind."""

import json
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from cmake_apps import assert_stands_alone, configure, failure_of, visit, write_project
from conftest import HERE, LENET, run, shared_library

APP = """
find_package(stepdown REQUIRED)
add_executable(app app.c)
target_link_libraries(app PRIVATE stepdown::c)
install(TARGETS app DESTINATION bin)
"""


def bundled_plugins(folder):
    return {file.name.split(".")[0] for file in folder.glob("stepdown/*.plugin.json")}


def unpack(package, tree, prefix):
    if package == "tarball":
        return shutil.copytree(tree, prefix, symlinks=True)
    if package == "deb":
        run("dpkg-deb", "--extract", *HERE.glob("dist/*.deb"), prefix)
        shutil.rmtree(prefix / "usr/share/doc")  # As dpkg does in most containers.
        return prefix / "usr"
    site = Path(find_spec("stepdown").origin).parents[1]
    for folder in ("stepdown", "stepdown.libs"):
        shutil.copytree(site / folder, prefix / folder)
    return prefix / "stepdown"


def without_patchelf(folder):
    """A PATH that has all else."""
    folder.mkdir()
    for each in reversed(os.environ["PATH"].split(":")):
        for program in Path(each).glob("*"):
            if program.name != "patchelf":
                (folder / program.name).unlink(missing_ok=True)
                (folder / program.name).symlink_to(program)
    return str(folder)


@pytest.mark.parametrize("package", ["tarball", "deb", "wheel"])
def test_a_bundle_runs_elsewhere_with_its_package_gone(tree, tmp_path, package):
    prefix = unpack(package, tree, tmp_path / "the package")
    project = write_project(tmp_path / "an app", APP + "stepdown_bundle(app)")
    build = configure(project, f"-DCMAKE_PREFIX_PATH={prefix}")
    path = without_patchelf(tmp_path / "tools")
    if package == "deb":  # Only the system's own libraries have to be changed.
        assert "It takes patchelf" in failure_of("cmake", "--build", build, PATH=path)
        path = os.environ["PATH"]
    assert "Warning" not in run("bash", "-c", f"cmake --build '{build}' 2>&1", PATH=path)
    run("cmake", "--install", build, "--prefix", "/opt/app", DESTDIR=tmp_path / "staged")
    assert bundled_plugins(build) == bundled_plugins(prefix / "lib")

    shutil.rmtree(tmp_path / "the package")
    assert_stands_alone(build / "app", build, tmp_path / "logs of the build")
    shutil.rmtree(project)
    moved = (tmp_path / "staged/opt/app/bin").rename(tmp_path / "é")
    assert_stands_alone(moved / "app", moved, tmp_path / "logs")
    assert visit(moved / "app", STEPDOWN_BACKENDS="simd").backend == "simd:0"

    notices = [*moved.glob("stepdown/licences/*"), *moved.rglob("*.copyright")]
    names = " ".join(each.name.lower() for each in notices)
    for name in ("license", "notice", "libdnnl", "libgomp", "opencl", "libfmt", "libhwy"):
        assert name in names


def test_the_app_chooses_its_plugins_and_may_change_its_mind(tree, tmp_path):
    body = APP + "stepdown_bundle(app PLUGINS ${plugins})"
    project = write_project(tmp_path, body)
    build = configure(project, "-GNinja", f"-DCMAKE_PREFIX_PATH={tree}", "-Dplugins=simd;onednn")
    run("cmake", "--build", build, "--target", "app")
    assert visit(build / "app").backend == "onednn:0"
    assert "no work to do" in run("cmake", "--build", build)
    (build / "stepdown-worker").unlink()
    (build / "stepdown/notes.txt").write_text("the app's own")

    run("cmake", "--build", build)
    assert (build / "stepdown-worker").exists()
    run("cmake", "--build", configure(project, "-Dplugins=simd"))
    made = visit(build / "app")
    assert (made.backend, made.warnings) == ("simd:0", [])
    assert [*build.glob("stepdown/**/*dnn*.so*")] == []
    assert (build / "stepdown/notes.txt").exists()

    said = failure_of("cmake", "--build", configure(project, "-Dplugins=smid"))
    assert "'smid' is neither" in said and "onednn, simd" in said


def test_two_apps_share_a_folder_in_each_configuration(tree, tmp_path):
    body = """
    stepdown_bundle(app PLUGINS simd LIBRARY_DESTINATION lib/app)
    add_executable(other app.c)
    target_link_libraries(other PRIVATE stepdown::c)
    stepdown_bundle(other PLUGINS simd onednn NO_INSTALL)
    """
    project = write_project(tmp_path, APP + body)
    build = configure(project, "-GNinja Multi-Config", f"-DCMAKE_PREFIX_PATH={tree}")
    for config in ("Debug", "Release"):
        run("cmake", "--build", build, "--config", config)
        assert visit(build / config / "other").backend == "onednn:0"
        assert "no work to do" in run("cmake", "--build", build, "--config", config)
    run("cmake", "--install", build, "--config", "Release", "--prefix", tmp_path / "opt")
    assert [each.name for each in (tmp_path / "opt/bin").iterdir()] == ["app"]
    assert visit(tmp_path / "opt/bin/app", STEPDOWN_ISOLATE="on").backend == "simd:0"


def test_its_own_plugin_comes_with_its_libraries_but_never_a_drivers(tree, tmp_path):
    run(tree / "bin/stepdown", "new-plugin", "acme", tmp_path / "acme")
    (tmp_path / "vendor").mkdir()
    foreign = ["libcuda.so.1", "libcudart.so.12", "libcublas.so.12", "libcudnn_ops.so.9"]
    foreign += ["libnvidia-ml.so.1", "libvulkan.so.1", "libvulkan_radeon.so"]
    for name in [*foreign, "libhelper.so.1"]:
        shared_library("int nothing;", tmp_path / "vendor" / name)
    (tmp_path / "vendor/libhelper.so.1.copyright").write_text("The helper's licence")
    (tmp_path / "cuda-12.9/lib64").mkdir(parents=True)
    shared_library("int from_the_toolkit;", tmp_path / "cuda-12.9/lib64/libOpenCL.so.1")
    links = " ".join(f"-l:{name}" for name in [*foreign, "libhelper.so.1", "libOpenCL.so.1"])
    manifest = {"name": "renamed", "priority": 1, "library": "libacme.so"}
    body = f"""
    add_library(acme MODULE ../acme/plugin.cpp)
    target_link_directories(acme PRIVATE ../vendor ../cuda-12.9/lib64)
    file(WRITE ${{CMAKE_BINARY_DIR}}/renamed.plugin.json [[{json.dumps(manifest)}]])
    target_link_libraries(acme PRIVATE stepdown::sdk -Wl,--no-as-needed {links})
    stepdown_bundle(app PLUGINS acme simd)
    """
    project = write_project(tmp_path / "app", APP + body, "C CXX")
    build = configure(project, f"-DCMAKE_PREFIX_PATH={tree}")
    run("cmake", "--build", build, "--target", "app")
    run("cmake", "--install", build, "--prefix", tmp_path / "opt")
    bundled = tmp_path / "opt/bin/stepdown/bundled"
    assert set(foreign).isdisjoint(each.name for each in (tmp_path / "opt").rglob("*"))
    assert b"from_the_toolkit" not in (bundled / "libOpenCL.so.1").read_bytes()
    assert (bundled / "libhelper.so.1.copyright").read_text() == "The helper's licence"

    (tmp_path / "vendor/libhelper.so.1").unlink()
    variables = {"STEPDOWN_BACKENDS": "renamed,simd", "LD_LIBRARY_PATH": tmp_path / "vendor"}
    assert visit(tmp_path / "opt/bin/app", **variables).warnings == []


@pytest.mark.parametrize(
    ("call", "says"),
    [
        ("stepdown_bundle(ap)", "no target 'ap'"),
        ("stepdown_bundle(app PLUGIN simd)", "know the argument 'PLUGIN;simd'"),
        ("stepdown_bundle(app PLUGINS)", "value after PLUGINS"),
        ("add_library(part STATIC app.c)\nstepdown_bundle(part)", "is a STATIC_LIBRARY"),
    ],
)
def test_a_wrong_call_is_explained(tree, tmp_path, call, says):
    write_project(tmp_path, APP + call)
    flags = ("-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={tree}")
    assert says in failure_of("cmake", "-S", tmp_path, *flags)


@pytest.fixture(scope="module")
def whole_bundle(tree, tmp_path_factory):
    project = tmp_path_factory.mktemp("whole")
    write_project(project, APP + "stepdown_bundle(app PLUGINS simd vulkan)")
    run("cmake", "--build", configure(project, f"-DCMAKE_PREFIX_PATH={tree}"))
    run("cmake", "--install", project / "build", "--prefix", project)
    return project / "bin"


@pytest.fixture
def bundle(whole_bundle, tmp_path):
    return shutil.copytree(whole_bundle, tmp_path / "bundle")


@pytest.mark.parametrize("lost", ["*", "*simd*"])
def test_a_bundle_without_plugins_for_the_cpu_says_so_once(bundle, lost):
    for file in bundle.glob(f"stepdown/{lost}"):
        if file.is_file():
            file.unlink()
    made = visit(bundle / "app")
    assert made.backend == "reference:0"
    (warning,) = made.warnings
    assert "[plugin.missing]" in warning and "stepdown_bundle()" in warning
    assert f"in {bundle / 'stepdown'}" in warning

    assert visit(bundle / "app", STEPDOWN_BACKENDS="reference").warnings == []
    said = failure_of(bundle / "app", LENET, STEPDOWN_BACKENDS="onednn")
    assert "[option.invalid]" in said and "stepdown_bundle()" in said


def test_a_bundle_without_its_plugins_folder_needs_no_library_of_the_systems(bundle):
    shutil.rmtree(bundle / "stepdown")
    (warning,) = visit(bundle / "app").warnings
    assert "[plugin.missing]" in warning
    for program in ("app", "stepdown-worker"):
        (fmt,) = (line for line in run("ldd", bundle / program).splitlines() if "libfmt" in line)
        assert str(bundle) in fmt


def test_a_package_that_was_found_in_another_folder_is_explained(tree, tmp_path):
    write_project(
        tmp_path, "add_subdirectory(engine)\nadd_executable(app app.c)\nstepdown_bundle(app)"
    )
    (tmp_path / "engine").mkdir()
    (tmp_path / "engine/CMakeLists.txt").write_text("find_package(stepdown REQUIRED)")
    flags = ("-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={tree}")
    assert "in this folder too" in failure_of("cmake", "-S", tmp_path, *flags)


def test_plugins_on_the_plugin_path_are_not_missed(bundle, tmp_path):
    for file in [*bundle.glob("stepdown/*simd*")]:
        file.rename(tmp_path / file.name)
    made = visit(bundle / "app", STEPDOWN_PLUGIN_PATH=tmp_path)
    assert (made.backend, made.warnings) == ("simd:0", [])


@pytest.mark.parametrize(
    ("lost", "code", "backend"),
    [
        ("stepdown/libstepdown_simd.so", "library.missing", "reference:0"),
        ("stepdown-worker", "probe.unavailable", "simd:0"),
    ],
)
def test_a_bundle_that_lost_a_file_names_its_place(bundle, lost, code, backend):
    (bundle / "stepdown/vulkan.plugin.json").unlink()
    (bundle / "stepdown/libstepdown_vulkan.so").unlink()
    (bundle / lost).unlink()
    made = visit(bundle / "app")
    (warning,) = made.warnings
    assert made.backend == backend
    assert f"[{code}]" in warning and str(bundle) in warning
    assert visit(bundle / "app", STEPDOWN_BACKENDS="reference").warnings == []


def test_a_bundle_that_lost_onednn_says_so_and_stays_fast(tree, tmp_path):
    """It is the wheel's copy, since the system has none of that name."""
    prefix = unpack("wheel", tree, tmp_path / "wheel")
    write_project(tmp_path, APP + "stepdown_bundle(app PLUGINS onednn simd)")
    run("cmake", "--build", configure(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}"))
    (library,) = tmp_path.glob("build/stepdown/bundled/libdnnl*")
    library.unlink()
    made = visit(tmp_path / "build/app")
    (warning,) = made.warnings
    assert made.backend == "simd:0"
    assert "[library.missing]" in warning and library.name in warning


def test_rtinfo_shows_that_the_plugins_are_missing(tree, tmp_path):
    copy = shutil.copytree(tree, tmp_path / "copy", symlinks=True)
    assert "plugin.missing" not in run(copy / "bin/rtinfo")
    for file in copy.glob("lib/stepdown/*.*"):
        file.unlink()
    text = run(copy / "bin/rtinfo")
    assert "[plugin.missing]" in text and str(copy / "lib/stepdown") in text
    backends = json.loads(run(copy / "bin/rtinfo", "--json"))["backends"]
    assert [(each["name"], each["usable"]) for each in backends] == [
        ("simd", False),
        ("reference", True),
    ]
