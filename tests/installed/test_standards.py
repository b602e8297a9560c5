"""Which C++ standard the headers and the CMake targets ask of their users."""

import re

import pytest
from cmake_apps import configure, failure_of, visit, write_project
from conftest import LENET, run

STANDARDS = {11: 201103, 14: 201402, 17: 201703}


def test_the_c_targets_leave_the_standard_alone(tree, tmp_path):
    body = "find_package(stepdown REQUIRED)\nadd_compile_options(-pedantic-errors)\n"
    for year in STANDARDS:
        body += f"""
        set(CMAKE_CXX_STANDARD {year})
        add_executable(app{year} app.cpp)
        target_link_libraries(app{year} PRIVATE stepdown::c)
        add_library(plugin{year} MODULE plugin.cpp)
        target_link_libraries(plugin{year} PRIVATE stepdown::c_sdk)
        target_compile_definitions(plugin{year} PRIVATE WANTED={STANDARDS[year]})
        """
    plugin = '#include <stepdown/plugin.h>\nstatic_assert(__cplusplus == WANTED, "raised");\n'
    write_project(tmp_path, body, "CXX", plugin_cpp=plugin)
    build = configure(tmp_path, f"-DCMAKE_PREFIX_PATH={tree}")
    run("cmake", "--build", build, "--parallel", "2")
    assert {year: visit(build / f"app{year}").standard for year in STANDARDS} == STANDARDS


@pytest.mark.parametrize("own", [[], ["-DCMAKE_CXX_STANDARD=14"]])
def test_the_targets_of_the_first_release_still_raise_it(tree, tmp_path, own):
    body = """
    find_package(stepdown REQUIRED)
    add_executable(app app.cpp)
    target_link_libraries(app PRIVATE stepdown::stepdown)
    add_library(plugin MODULE plugin.cpp)
    target_link_libraries(plugin PRIVATE stepdown::sdk)
    """
    example = (tree / "share/stepdown/examples/classify.cpp").read_text()
    plugin = "#include <stepdown/plugin.hpp>\n"
    write_project(tmp_path, body, "CXX", app_cpp=example, plugin_cpp=plugin)
    build = configure(tmp_path, f"-DCMAKE_PREFIX_PATH={tree}", *own)
    run("cmake", "--build", build, "--parallel", "2")
    assert len(run(build / "app", LENET).splitlines()) == 10


@pytest.mark.parametrize("year", STANDARDS)
def test_each_cpp_header_stops_at_once_under_an_older_standard(tree, tmp_path, year):
    headers = sorted((tree / "include").rglob("*.hpp"))
    assert len(headers) >= 3
    source = tmp_path / "app.cpp"
    for header in headers:
        uses = "".join(f"stepdown::Reason reason{i};\n" for i in range(20))
        source.write_text(f"#include <{header.relative_to(tree / 'include')}>\n{uses}")
        said = failure_of("c++", f"-std=c++{year}", "-fsyntax-only", f"-I{tree}/include", source)
        first, *others = re.findall(r"\d: (?:fatal )?error: (.{60})", said)
        assert "Stepdown's C++ headers need C++20" in first, said
        assert len(others) == 1 and "compilation terminated" in said, said


def test_microsofts_word_for_the_standard_is_believed(tree, tmp_path):
    """MSVC leaves __cplusplus at 199711, and tells the truth in _MSVC_LANG."""
    (tmp_path / "app.cpp").write_text("#include <stepdown/standard.hpp>\n")
    preprocess = ("c++", "-E", f"-I{tree}/include", tmp_path / "app.cpp")
    run(*preprocess, "-std=c++98", "-D_MSVC_LANG=202002L")
    assert "need C++20" in failure_of(*preprocess, "-std=c++20", "-D_MSVC_LANG=201703L")
