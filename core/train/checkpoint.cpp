#include "core/train/checkpoint.hpp"

#include <fmt/format.h>
#include <protozero/pbf_writer.hpp>

#include "core/onnx/tensor_reader.hpp"
#include "core/onnx/writer.hpp"

namespace stepdown::core {
namespace {

constexpr std::string_view kStart = "stepdown checkpoint ";
constexpr std::string_view kFirstLine = "stepdown checkpoint 1\n";

enum Field : std::uint32_t {
  kModel = 1,
  kLoss,
  kOptimizer,
  kSeed,
  kSteps,
  kExamples,
  kTensor,
  kNote
};

std::string checksum(std::string_view bytes) {
  return fmt::format("{:016x}", hash_bytes(bytes.data(), bytes.size()));
}

}  // namespace

std::string Checkpoint::bytes() const {
  std::string all(kFirstLine);
  protozero::pbf_writer writer(all);
  writer.add_uint64(kModel, model);
  writer.add_string(kLoss, loss);
  writer.add_string(kOptimizer, optimizer);
  writer.add_uint64(kSeed, seed);
  writer.add_uint64(kSteps, steps);
  writer.add_uint64(kExamples, examples);
  for (const auto& [name, tensor] : tensors)
    writer.add_message(kTensor, onnx::write_tensor(name, tensor));
  if (!note.empty()) writer.add_string(kNote, note);
  return all += checksum(all);
}

Checkpoint Checkpoint::parse(std::string_view bytes, const std::string& file) {
  const auto failure = [&](std::string_view problem, std::string found, const char* remedy) {
    return Error({"file.invalid", fmt::format("'{}' {}.", file, problem), std::move(found),
                  "a whole checkpoint of format 1", remedy});
  };
  if (!bytes.starts_with(kStart))
    throw failure("is not a checkpoint", "another kind of file",
                  "Check that it is the right file.");
  const std::size_t end = bytes.size() - 16;
  const std::size_t line = bytes.find('\n');
  if (!bytes.starts_with(kFirstLine) && line < kStart.size() + 9) {
    throw failure("is from a newer Stepdown",
                  fmt::format("format {}", bytes.substr(kStart.size(), line - kStart.size())),
                  "Upgrade Stepdown.");
  }
  const Error damaged = failure("is damaged or cut off", fmt::format("{} bytes", bytes.size()),
                                "Use another copy, or train afresh.");
  if (end < kFirstLine.size() || checksum(bytes.substr(0, end)) != bytes.substr(end))
    throw Error(damaged);
  Checkpoint read;
  try {
    for (onnx::Fields fields({bytes.data() + kFirstLine.size(), end - kFirstLine.size()});
         fields.next();) {
      switch (fields.number()) {
        case kModel: read.model = fields.integer(); break;
        case kLoss: read.loss = fields.text(); break;
        case kOptimizer: read.optimizer = fields.text(); break;
        case kSeed: read.seed = fields.integer(); break;
        case kSteps: read.steps = fields.integer(); break;
        case kExamples: read.examples = fields.integer(); break;
        case kTensor:
          if (const onnx::StoredTensor each = onnx::TensorReader().read(fields.bytes());
              each.constant)
            read.tensors[each.name] = each.constant->load();
          break;
        case kNote: read.note = fields.text(); break;
        default: fields.skip();
      }
    }
  } catch (const protozero::exception&) {
    throw Error(damaged);
  }
  return read;
}

}  // namespace stepdown::core
