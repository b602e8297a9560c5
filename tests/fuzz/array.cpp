// The readers of .npy, IDX and .pb files. An array that is accepted can be read to its end.

#include "core/onnx/reader.hpp"
#include "tools/stepdown/formats/idx.hpp"
#include "tools/stepdown/formats/npy.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  const std::string_view contents(reinterpret_cast<const char*>(data), size);
  const stepdown::core::Tensor array =
      contents.starts_with("\x93NUMPY") ? stepdown::tools::parse_npy(contents)
      : stepdown::tools::is_idx(contents)
          ? stepdown::tools::parse_idx(contents)
          : stepdown::core::onnx::read_tensor(std::as_bytes(std::span(contents)));
  if (std::ssize(array.reals()) != array.type().count()) std::abort();
  return 0;
} catch (const stepdown::Error&) {
  return 0;
}
