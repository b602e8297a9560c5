#include "core/train/trainer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/base/errors.hpp"
#include "core/base/text.hpp"
#include "core/onnx/tensor_reader.hpp"
#include "core/onnx/writer.hpp"
#include "core/os/storage.hpp"
#include "core/train/checkpoint.hpp"

namespace stepdown::core {
namespace {

// A snapshot is taken after so many steps, or once their batches take more memory than it and this.
constexpr std::size_t kMaxUnsavedSteps = 100;
constexpr std::uint64_t kUnsavedBytes = std::uint64_t{64} << 20;

std::string read_whole(const os::Path& path, const std::string& what) {
  const auto file = onnx::open_file(path, what);
  const Tensor bytes({STEPDOWN_UINT8, {static_cast<std::int64_t>(file->size())}});
  if (!file->read(0, {bytes.data(), file->size()}))
    fail_invalid(what + " was cut off while it was being read.");
  return {reinterpret_cast<const char*>(bytes.data()), file->size()};
}

void write_whole(const os::Path& path, std::string_view contents) try {
  os::replace_durably(path, contents);
} catch (const std::system_error& error) {
  throw Error(
      {.code = "file.unwritable",
       .message = fmt::format("File '{}' can't be written.", os::utf8(path)),
       .found = error.code().message(),
       .remedy =
           "Choose another file, or make room for this one. The trainer still has its weights."});
}

// Only the graph's weights are written into a saved model, and not external data inside its nodes.
void check_stands_alone(const std::string& model) try {
  onnx::read_model(std::as_bytes(std::span(model)));
} catch (const Error& error) {
  Reason reason = error.reason();
  reason.required = "a model whose nodes hold their own tensors";
  reason.remedy = "Save a checkpoint instead, or train a copy of the model without external data.";
  throw Error(std::move(reason));
}

Tensor copy_of(const Tensor& tensor) { return {tensor.type(), tensor.data()}; }

Tensor checked_targets(const Argument& given, const Recipe& recipe) {
  const TensorType& type = given.feed.type;
  check_size(type.shape);
  if (type_info(type.type).bytes == 0 || type.count() == 0 || given.feed.data == nullptr ||
      given.bytes != type.bytes()) {
    throw Error({"input.shape", "The targets are empty, or have the wrong amount of data.",
                 fmt::format("{} bytes of {}", given.bytes, type.text()), "one target or more",
                 "Give the type and the shape that the data has."});
  }
  Tensor targets(type, given.feed.data);
  if (is_float(type.type) || recipe.loss == "mse") return targets;
  const Shape classes = targets.integers();
  if (const std::int64_t least = std::ranges::min(classes); least < 0) {
    throw Error({"input.index", "A target is no class.", fmt::format("class {}", least),
                 "a class from 0", "Check the targets."});
  }
  return Tensor::of({STEPDOWN_INT64, type.shape}, classes);
}

}  // namespace

Trainer::Trainer(const os::Path& path, const Recipe& recipe, const Options& options,
                 const onnx::Supplements& supplements)
    : Trainer(onnx::read_model(path, supplements), read_whole(path, "The model"), recipe, options) {
}

Trainer::Trainer(std::string_view bytes, const Recipe& recipe, const Options& options,
                 const onnx::Supplements& supplements)
    : Trainer(onnx::read_model(std::as_bytes(std::span(bytes)), supplements), std::string(bytes),
              recipe, options) {}

Trainer::Trainer(onnx::Model model, std::string bytes, const Recipe& recipe, const Options& options)
    : bytes_(std::move(bytes)),
      recipe_(recipe.resolved()),
      model_(std::move(model), recipe_),
      runner_(options, [this](const Bindings& bindings, std::size_t pass, const Yield&) {
        return specialise_step(model_, recipe_, bindings, static_cast<Pass>(pass));
      }) {
  check_gradients(model_);
  Tensor loaded;
  start_from([&](const Variable& each) {
    return each.initial ? (loaded = each.initial->load()).data() : nullptr;
  });
  for (const Variable& each : model_.variables) {
    if (each.kind == Variable::kLearnt) progress_.weights.push_back(each.name);
  }
}

void Trainer::start_from(const std::function<const std::byte*(const Variable&)>& contents) {
  const Tensor block({STEPDOWN_UINT8, {static_cast<std::int64_t>(model_.bytes)}});
  std::memset(block.data(), 0, model_.bytes);
  for (const Variable& each : model_.variables) {
    if (const std::byte* data = contents(each))
      std::memcpy(block.data() + each.offset, data, each.type.bytes());
  }
  state_.emplace(block, progress_.steps);
  unsaved_.clear();
}

template <class Action>
auto Trainer::up_to_date(const Action& action) {
  constexpr int kMaxLosses = 32;
  for (int losses = 0; losses < kMaxLosses; ++losses) {
    try {
      while (state_->version() < progress_.steps) run(unsaved_.at(state_->version()), kLearning);
      return action();
    } catch (const StateLost&) {
      continue;
    }
  }
  throw Error({.code = "backend.failed",
               .message = "The device keeps losing the weights.",
               .remedy = "Leave that backend out with `backends`."});
}

Trainer::Batch Trainer::borrow(const BoundInputs& inputs, const Argument& targets) const {
  Batch batch{{}, checked_targets(targets, recipe_)};
  for (const Feed& feed : inputs.feeds)
    batch.inputs.push_back(Tensor::borrowing(feed.type, const_cast<std::byte*>(feed.data)));
  return batch;
}

Scores Trainer::run(const Batch& batch, Pass pass) {
  std::vector<Feed> feeds;
  feeds.reserve(batch.inputs.size());
  for (const Tensor& each : batch.inputs) feeds.push_back({each.type(), each.data()});
  const std::uint64_t step = state_->version();
  Bindings bindings(pass == kLearning ? model_.training : model_.evaluating, feeds);
  bind_variables(model_, bindings);
  bindings.bind(model_.targets, batch.targets);
  bindings.bind(model_.rates, Tensor::of({STEPDOWN_FLOAT64, {2}}, recipe_.rates(step)));
  bindings.bind_draw(static_cast<std::int64_t>(hash_bytes(&step, sizeof step, recipe_.seed)), 0);
  std::vector<double> numbers;
  try {
    ExecutorPool::Request request = runner_.begin_request();
    numbers = runner_.run(request, bindings, pass, {}, {}, &*state_).outputs[0].reals();
  } catch (const Error& error) {
    Reason reason = error.reason();
    const bool is_at_a_node = reason.message.starts_with("Node ");
    if (reason.code == "input.index" && !is_at_a_node)
      reason = {reason.code, "A target is no class of the model's.", reason.found,
                "one below the number of its scores", "Check the targets."};
    if (reason.code == "input.shape" && model_.exported_batch != 0 &&
        feeds[0].type.shape[0] != model_.exported_batch) {
      reason.remedy += fmt::format(
          " The model was exported for a batch of {} only: export it with a free first axis, or "
          "use that batch.",
          model_.exported_batch);
    }
    throw Error(std::move(reason));
  }
  if (pass == kLearning && !(std::isfinite(numbers[0]) && std::isfinite(numbers[2]))) {
    throw Error(
        {"train.diverged",
         fmt::format("Step {} would have left weights that are not finite, so it was not taken.",
                     step + 1),
         fmt::format("a loss of {:g}", numbers[0]), "a finite loss and finite gradients",
         "Lower the learning rate, and check the data for NaN and for its scale."});
  }
  if (pass == kLearning) state_->advance();
  return {numbers[0], numbers[1]};
}

void Trainer::remember(const Batch& batch) {
  unsaved_.erase(unsaved_.begin(), unsaved_.lower_bound(state_->saved_version()));
  std::uint64_t bytes = batch.targets.type().bytes();
  for (const Tensor& each : batch.inputs) bytes += each.type().bytes();
  if (unsaved_.size() >= kMaxUnsavedSteps ||
      unsaved_.size() * bytes > std::max(kUnsavedBytes, model_.bytes)) {
    state_->read();
    unsaved_.clear();
  }
  Batch& kept = unsaved_[progress_.steps] = batch;
  std::ranges::transform(kept.inputs, kept.inputs.begin(), copy_of);
}

Scores Trainer::step(std::span<const Argument> inputs, const Argument& targets) {
  const BoundInputs bound = bind_inputs(model(), inputs, Purpose::kRun);
  const Batch batch = borrow(bound, targets);
  const Scores scores = up_to_date([&] {
    remember(batch);
    return run(batch, kLearning);
  });
  ++progress_.steps;
  progress_.examples += batch.targets.type().rank() > 0 ? batch.targets.type().shape[0] : 1;
  return scores;
}

Scores Trainer::evaluate(std::span<const Argument> inputs, const Argument& targets) {
  const BoundInputs bound = bind_inputs(model(), inputs, Purpose::kRun);
  const Batch batch = borrow(bound, targets);
  return up_to_date([&] { return run(batch, kEvaluating); });
}

std::map<std::string, Tensor> Trainer::variables(bool with_moments) {
  const Tensor block = up_to_date([&] { return state_->read(); });
  std::map<std::string, Tensor> all;
  for (const Variable& each : model_.variables) {
    if (with_moments || each.kind != Variable::kMoment)
      all[each.name] = Tensor(each.type, block.data() + each.offset);
  }
  return all;
}

// The frozen weights are written too, since they may lie in another file.
void Trainer::save(const os::Path& path) {
  std::map<std::string, Tensor> weights = variables(false);
  std::uint64_t total = 0;
  for (const auto& [slot, constant] : model_.stored) {
    total += constant->type().bytes();
    if (!weights.contains(model().names[slot])) weights[model().names[slot]] = constant->load();
  }
  if (total >= INT32_MAX) {
    throw Error({"limit.exceeded", "The model is too large for one ONNX file.", bytes_text(total),
                 "under 2 GiB", "Save a checkpoint instead."});
  }
  const std::string bytes = onnx::with_weights(bytes_, weights);
  check_stands_alone(bytes);
  write_whole(path, bytes);
}

void Trainer::save_checkpoint(const os::Path& path) {
  write_whole(path, Checkpoint{hash_bytes(bytes_.data(), bytes_.size()), recipe_.loss,
                               recipe_.optimizer, recipe_.seed, progress_.steps, progress_.examples,
                               variables(true), progress_.note}
                        .bytes());
}

void Trainer::load_checkpoint(const os::Path& path) {
  const Checkpoint read = Checkpoint::parse(read_whole(path, "The checkpoint"), os::utf8(path));
  const auto require = [&](bool holds, std::string_view what, std::string found,
                           std::string required) {
    if (holds) return;
    throw Error({"train.other_checkpoint",
                 fmt::format("Checkpoint '{}' was made with {}.", os::utf8(path), what),
                 std::move(found), std::move(required),
                 "Go on with the model and the settings that it was made with, or train afresh."});
  };
  require(read.model == hash_bytes(bytes_.data(), bytes_.size()), "another model", "", "");
  require(read.loss == recipe_.loss, "another loss", read.loss, recipe_.loss);
  require(read.optimizer == recipe_.optimizer, "another optimizer", read.optimizer,
          recipe_.optimizer);
  require(read.seed == recipe_.seed, "another seed", std::to_string(read.seed),
          std::to_string(recipe_.seed));
  const auto is_there = [&](const Variable& each) {
    return read.tensors.contains(each.name) && read.tensors.at(each.name).type() == each.type;
  };
  require(read.tensors.size() == model_.variables.size() &&
              std::ranges::all_of(model_.variables, is_there),
          "other frozen weights, or another momentum", "", "");
  progress_.steps = read.steps;
  progress_.examples = read.examples;
  progress_.note = read.note;
  start_from([&](const Variable& each) { return read.tensors.at(each.name).data(); });
}

}  // namespace stepdown::core
