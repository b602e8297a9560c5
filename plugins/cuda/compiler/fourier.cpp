// Fourier transforms, with a launch for each factor of their length.

#include "plugins/cuda/compiler/detection.hpp"

namespace stepdown::cuda {
namespace {

// Small primes share a pass up to this radix.
constexpr Index kMaxSharedRadix = 8;
// A pass takes as many steps for each term as its radix.
constexpr Index kMaxRadix = 1024;

// Their product is the length. The last is above kMaxRadix if a prime factor is.
Shape radices_of(Index length) {
  Shape radices{1};
  Index rest = length;
  for (Index prime = 2; prime <= kMaxRadix && rest > 1; ++prime) {
    for (; rest % prime == 0; rest /= prime) {
      if (radices.back() > 1 && radices.back() * prime > kMaxSharedRadix) radices.push_back(1);
      radices.back() *= prime;
    }
  }
  if (rest > 1) radices.push_back(rest);
  return radices;
}

}  // namespace

std::optional<Reason> refuse_fourier(const Node& node) {
  if (node.output.type == STEPDOWN_FLOAT64)
    return plugin::unsupported("float64", "float32, float16 or bfloat16");
  const Index length = node.inputs[0].shape[1];
  if (radices_of(length).back() > kMaxRadix) {
    return plugin::unsupported("a transform of length " + std::to_string(length),
                               "no prime factor above 1024");
  }
  return refuse_large_tensors(node);
}

View lower_fourier(Builder& builder, const Node& node) {
  View x = builder.row_major(node.inputs[0]);
  const Index rows = x.shape[0];
  const Index length = x.shape[1];
  Index part_length = 1;
  for (const Index radix : radices_of(length)) {
    const bool is_last = part_length * radix == length;
    const View y = is_last ? builder.allocate(node.output.type, node.output.shape)
                           : builder.allocate(STEPDOWN_FLOAT32, {rows, length, 2});
    const FourierPass p{.x = {nullptr, x.type},
                        .y = {nullptr, y.type},
                        .is_complex = x.shape[2] == 2,
                        .is_inverse = node.attributes.integer(STEPDOWN_ATTR_INVERSE) != 0,
                        .count = static_cast<int>(rows * y.shape[1]),
                        .length = static_cast<int>(length),
                        .radix = static_cast<int>(radix),
                        .part_stride = static_cast<int>(length / radix),
                        .kept = Divisor::of(y.shape[1]),
                        .part_length = Divisor::of(part_length),
                        .joined_length = Divisor::of(part_length * radix)};
    builder.launch(Kernel::fourier_pass_f32, p.count, p, {x, y},
                   [](FourierPass& bound, std::span<const Address> at) {
                     bound.x.data = at[0];
                     bound.y.data = at[1];
                   });
    x = y;
    part_length *= radix;
  }
  return x;
}

}  // namespace stepdown::cuda
