// The ops of speech models: Fourier transforms, the arc tangent for their phases, and noise.

#include "common/fourier.hpp"
#include "common/squares.hpp"
#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {
namespace {

// One number from each of a few rows. It fills a vector that every CPU has, and the compiler turns
// each of these loops into one instruction.
struct RowPack {
  static constexpr Size kRows = 2;

  friend RowPack operator+(RowPack a, const RowPack& b) {
    for (Size row = 0; row < kRows; ++row) a.numbers[row] += b.numbers[row];
    return a;
  }
  friend RowPack operator-(RowPack a, const RowPack& b) {
    for (Size row = 0; row < kRows; ++row) a.numbers[row] -= b.numbers[row];
    return a;
  }
  friend RowPack operator*(RowPack a, double factor) {
    for (Size row = 0; row < kRows; ++row) a.numbers[row] *= factor;
    return a;
  }

  std::array<double, kRows> numbers;
};

// It works in float64, or the errors of a loud frequency would drown the quiet ones.
template <class Real>
class FourierKernel {
 public:
  FourierKernel(Compiler& compiler, const plugin::Node& node, Place result, Operands& operands)
      : rows_(node.output.shape[0]),
        length_(node.inputs[0].shape[1]),
        parts_(node.inputs[0].shape[2]),
        kept_(node.output.shape[1]),
        padded_(Transform::padded_length(length_)),
        is_inverse_(node.attributes.integer(STEPDOWN_ATTR_INVERSE) != 0),
        x_(operands.add<const Real>(compiler.row_major(node.inputs[0]).place)),
        y_(operands.add<Real>(result)) {
    const Size threads = std::min<Size>(compiler.threads(), packs());
    workspaces_ = operands.add<Term>(compiler.scratch(threads * 2 * padded_ * sizeof(Term)));
  }

  // The tables are made in each run, since compiling must not take memory by the size of a tensor.
  void operator()(Addresses at) const {
    const Transform transform(length_);
    const Size work_each = 8 * padded_ * std::bit_width(static_cast<std::uint64_t>(padded_));
    parallel_for(packs(), work_each, [&](Size begin, Size end, int thread) {
      Term* terms = workspaces_(at, thread * 2 * padded_);
      for (Size pack = begin; pack < end; ++pack) {
        const Range rows{pack * kRows, std::min((pack + 1) * kRows, rows_)};
        read(x_(at), rows, terms);
        write(transform.run(terms, terms + padded_), rows, y_(at));
      }
    });
  }

 private:
  using Transform = plugin::FourierTransform;
  using Term = plugin::Complex<RowPack>;
  static constexpr Size kRows = RowPack::kRows;

  [[nodiscard]] Size packs() const { return ceil_div(rows_, kRows); }

  void read(const Real* x, Range rows, Term* terms) const {
    std::fill_n(terms, length_, Term{});
    for (Size row = 0; row < rows.size(); ++row) {
      const Real* from = x + (rows.begin + row) * length_ * parts_;
      for (Size k = 0; k < length_; ++k) terms[k].real.numbers[row] = from[k * parts_];
      for (Size k = 0; k < length_ && parts_ == 2; ++k)
        terms[k].imaginary.numbers[row] = from[2 * k + 1];
    }
  }

  // With a positive exponent, term k is what term -k is with a negative one.
  void write(const Term* terms, Range rows, Real* y) const {
    for (Size row = 0; row < rows.size(); ++row) {
      Real* to = y + (rows.begin + row) * kept_ * 2;
      for (Size k = 0; k < kept_; ++k) {
        const Term& term = terms[is_inverse_ && k > 0 ? length_ - k : k];
        to[2 * k] = static_cast<Real>(term.real.numbers[row]);
        to[2 * k + 1] = static_cast<Real>(term.imaginary.numbers[row]);
      }
    }
  }

  Size rows_;
  Size length_;
  Size parts_;
  Size kept_;
  Size padded_;
  bool is_inverse_;
  Operand<const Real> x_;
  Operand<Real> y_;
  Operand<Term> workspaces_;  // One for each thread.
};

}  // namespace

View lower_fourier(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  View result = compiler.allocate(node.output.type, Layout::row_major(node.output.shape));
  Operands operands;
  const Kernel kernel = node.output.type == STEPDOWN_FLOAT32
                            ? Kernel(FourierKernel<float>(compiler, node, result.place, operands))
                            : Kernel(FourierKernel<double>(compiler, node, result.place, operands));
  compiler.add_kernel("fourier", operands.places(), kernel);
  return result;
}

View lower_atan(Compiler& compiler, const Group& group) {
  const View input = compiler.dense(compiler.view(group.head->inputs[0]));
  const Size count = input.layout.count();
  View result = compiler.allocate(STEPDOWN_FLOAT32, input.layout);
  Operands operands;
  const auto x = operands.add(input.place);
  const auto y = operands.add(result.place);
  const auto atan = auxiliary_kernels(compiler.kernels()).atan;
  compiler.add_kernel("atan", operands.places(), [=](Addresses at) {
    parallel_for(count, 4,
                 [&](Size begin, Size end) { atan(x(at, begin), y(at, begin), end - begin); });
  });
  return result;
}

View lower_random(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const Size count = node.output.count();
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape));
  Operands operands;
  const auto start = operands.add<const std::uint64_t>(compiler.view(node.inputs[0]).place);
  const auto y = operands.add(result.place);
  compiler.add_kernel("random", operands.places(), [=](Addresses at) {
    const std::uint64_t first = *start(at);
    float* noise = y(at);
    parallel_for(count, 8, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) noise[i] = plugin::squares_noise(first + i);
    });
  });
  return result;
}

}  // namespace stepdown::cpu
