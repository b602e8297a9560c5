#include "plugins/cpu/lowering/bfloat16.hpp"

#include <algorithm>
#include <array>

#include "plugins/cpu/kernels/tuning.hpp"
#include "plugins/cpu/lowering/convolutions.hpp"
#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::cpu {
namespace {

bool repays_rounding(Size run_of_terms, Size columns) {
  return run_of_terms >= kMinBfloat16Run && columns >= kMinBfloat16Columns;
}

bool product_repays_rounding(const plugin::Node& node) {
  const Shape& left = node.inputs[0].shape;
  const bool is_transposed = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) != 0;
  const Size depth = left[left.size() - (is_transposed ? 2 : 1)];
  return repays_rounding(depth, node.output.shape.back());
}

bool convolution_repays_rounding(const plugin::Node& node) {
  const Window2d window = Window::of(node).in_2d();
  const Size groups = node.attributes.integer(STEPDOWN_ATTR_GROUPS);
  const Size inputs = node.inputs[0].shape[1] / groups;
  const Size outputs = node.output.shape[1] / groups;
  const bool taps_adjoin = groups == 1 && window.dilation_x == 1;
  return repays_rounding(taps_adjoin ? window.width * inputs : inputs, outputs);
}

const Bfloat16Kernels* chosen_bfloat16(const plugin::Settings& settings, InstructionSet limit) {
  const auto option = settings.options.find(kBfloat16Option);
  const std::string choice = option != settings.options.end() ? option->second : "native";
  if (choice == "native") return bfloat16_kernels(limit);
  if (choice == "emulated") return emulated_bfloat16_kernels(limit);
  throw plugin::Failure(STEPDOWN_BAD_INPUT,
                        {.code = "option.invalid",
                         .message = "Option 'bfloat16' has a value that can't be used.",
                         .found = "'" + choice + "'",
                         .required = "native or emulated",
                         .remedy = "Correct the value, or leave it unset."});
}

class ProgramWithFastNodes final : public plugin::Program {
 public:
  ProgramWithFastNodes(std::unique_ptr<plugin::Program> program, std::vector<std::uint64_t> nodes)
      : program_(std::move(program)), nodes_(std::move(nodes)) {}

  [[nodiscard]] plugin::Cost cost() const override { return program_->cost(); }
  [[nodiscard]] std::span<const std::uint64_t> fast_nodes() const override { return nodes_; }
  void prepare(const plugin::Constants& constants) override { program_->prepare(constants); }
  void run(const plugin::Run& run) const override { program_->run(run); }

 private:
  std::unique_ptr<plugin::Program> program_;
  std::vector<std::uint64_t> nodes_;
};

}  // namespace

bool uses_bfloat16(const plugin::Node& node, const VectorKernels& kernels) {
  const bool is_product = node.op == STEPDOWN_OP_MATMUL;
  if (kernels.bfloat16 == nullptr || (!is_product && node.op != STEPDOWN_OP_CONV)) return false;
  if (node.output.type != STEPDOWN_FLOAT32 || refusal(node)) return false;
  if (is_product) return product_repays_rounding(node);
  const bool saves_more_in_float32 = suits_winograd(node, kernels) || sees_mostly_padding(node);
  return convolution_repays_rounding(node) && !saves_more_in_float32;
}

std::string fast_format(const plugin::Settings& settings, InstructionSet limit) {
  return chosen_bfloat16(settings, limit) != nullptr ? "bfloat16" : "";
}

std::optional<VectorKernels> kernels_for(const plugin::Settings& settings, InstructionSet limit) {
  const VectorKernels* shared = vector_kernels(limit);
  if (shared == nullptr) return std::nullopt;
  VectorKernels kernels = *shared;
  if (settings.precision == STEPDOWN_PRECISION_FAST)
    kernels.bfloat16 = chosen_bfloat16(settings, limit);
  if (kernels.bfloat16 != nullptr) check_bfloat16(kernels);
  return kernels;
}

// The factors are small whole numbers, so that every sum is exact. Each is given a little too
// small, and comes right only if it is rounded to nearest. The depth is odd, and over two vectors.
void check_bfloat16(const VectorKernels& kernels) {
  constexpr Size kDepth = 37;
  constexpr float kJustUnderOne = 1 - 0x1p-11F;
  const auto term = [](Size k) { return static_cast<float>(k - 11); };
  const auto weight = [](Size k, Size column) { return static_cast<float>((k * k + column) % 23); };

  const Size columns = kernels.lanes;
  std::vector<float> row(kDepth);
  std::vector<float> panel(kDepth * columns);
  std::vector<float> expected(columns);
  for (Size k = 0; k < kDepth; ++k) {
    row[k] = term(k) * kJustUnderOne;
    for (Size column = 0; column < columns; ++column) {
      panel[k * columns + column] = weight(k, column) * kJustUnderOne;
      expected[column] += term(k) * weight(k, column);
    }
  }

  const Segment terms{0, kDepth};
  const Segment pairs{0, ceil_div(kDepth, 2)};
  std::vector<float> row_pairs(pairs.length + kernels.lanes);
  std::vector<float> panel_pairs(pairs.length * columns);
  std::vector<float> result(columns);
  const std::array<const float*, 1> plain_rows{row.data()};
  const std::array<const float*, 1> rounded_rows{row_pairs.data()};
  const std::array<float*, 1> result_rows{result.data()};
  kernels.bfloat16->round_rows(plain_rows, {&terms, 1}, row_pairs.data(), std::ssize(row_pairs));
  kernels.bfloat16->round_panel(panel.data(), kDepth, columns, panel_pairs.data());
  kernels.bfloat16->multiply({.rows = rounded_rows,
                              .segments = {&pairs, 1},
                              .panel = panel_pairs.data(),
                              .width = columns,
                              .columns = columns,
                              .out = result_rows.data()});

  const auto [got, wanted] = std::ranges::mismatch(result, expected);
  if (got == result.end()) return;
  throw plugin::Failure(
      STEPDOWN_FAILED,
      {.code = "selftest.wrong_result",
       .message = "The CPU's bfloat16 instructions got a known product wrong.",
       .found = std::to_string(*got),
       .required = std::to_string(*wanted),
       .remedy = "Use precision=exact, and report this with the output of `rtinfo --verbose`."});
}

std::unique_ptr<plugin::Program> with_fast_nodes(std::unique_ptr<plugin::Program> program,
                                                 const std::vector<Group>& groups,
                                                 const VectorKernels* kernels) {
  std::vector<std::uint64_t> nodes;
  for (const Group& group : groups) {
    if (kernels != nullptr && uses_bfloat16(*group.head, *kernels))
      nodes.push_back(group.head->id());
  }
  if (nodes.empty()) return program;
  return std::make_unique<ProgramWithFastNodes>(std::move(program), std::move(nodes));
}

}  // namespace stepdown::cpu
