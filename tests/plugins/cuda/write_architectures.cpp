// Writes the five networks at full size into a folder, for tools/dev gpu-check to time.

#include <iostream>

#include "tests/support/architectures.hpp"
#include "tests/support/system.hpp"

int main(int argc, char** argv) try {
  using namespace stepdown::test;
  if (argc != 4)
    throw std::runtime_error("usage: write_architectures FOLDER float32|float16 BATCH");
  const stepdown::Type type =
      argv[2] == std::string("float16") ? STEPDOWN_FLOAT16 : STEPDOWN_FLOAT32;
  for (const std::string name : kArchitectures) {
    write_file(Path(argv[1]) / (name + ".onnx"),
               architecture(name, type, std::stoi(argv[3]), false).bytes);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
