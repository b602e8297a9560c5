# Built by pip. The whole installed tree lands inside the package.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
# nanobind's own sources aren't ours to keep free of warnings.
set_property(DIRECTORY PROPERTY COMPILE_OPTIONS "")
nanobind_add_module(_core binding.cpp custom_ops.cpp gil.cpp)
target_include_directories(_core PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(_core PRIVATE stepdown stepdown_deps::dlpack)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
install(TARGETS _core DESTINATION .)
install(FILES "${nanobind_DIR}/../LICENSE" DESTINATION share/doc/stepdown/licences RENAME nanobind.txt OPTIONAL)
