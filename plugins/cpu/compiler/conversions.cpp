#include "plugins/cpu/compiler/conversions.hpp"

#include <bit>

#include "common/numbers.hpp"
#include "plugins/cpu/compiler/loop.hpp"

namespace stepdown::cpu {
namespace {

// Like plugin::convert. The common cases have no branches, so that their loops become vector code.
template <class To, class From>
To convert_element(From from) {
  constexpr bool kIsFromFloat = std::is_same_v<From, float>;
  if constexpr (kIsFromFloat && std::is_integral_v<To> && sizeof(To) <= sizeof(std::int16_t)) {
    constexpr auto kLow = static_cast<float>(std::numeric_limits<To>::min());
    constexpr auto kHigh = static_cast<float>(std::numeric_limits<To>::max());
    const float number = std::isnan(from) ? 0 : from;
    const float raised = number > kLow ? number : kLow;
    return static_cast<To>(static_cast<std::int32_t>(raised < kHigh ? raised : kHigh));
  } else if constexpr (kIsFromFloat && std::is_same_v<To, std::int32_t>) {
    const float fitting = std::fabs(from) < 0x1p31F ? from : 0;
    const std::int32_t above = from >= 0x1p31F ? INT32_MAX : 0;
    const std::int32_t below = from <= -0x1p31F ? INT32_MIN : 0;
    return static_cast<std::int32_t>(fitting) | above | below;
  } else if constexpr (std::is_arithmetic_v<From> && std::is_same_v<To, plugin::Bool>) {
    return {static_cast<std::uint8_t>(from != 0)};
  } else if constexpr (std::is_same_v<From, plugin::Bool> && std::is_arithmetic_v<To>) {
    return static_cast<To>(std::min<std::uint8_t>(from.byte, 1));
  } else if constexpr (std::is_same_v<From, plugin::BFloat16> && std::is_same_v<To, float>) {
    return std::bit_cast<float>(std::uint32_t{from.bits} << 16U);
  } else if constexpr (kIsFromFloat && std::is_same_v<To, plugin::BFloat16>) {
    // Adding just under a half, and the last bit that is kept, rounds to nearest even.
    const auto bits = std::bit_cast<std::uint32_t>(from);
    const std::uint32_t rounded = bits + 0x7fffU + ((bits >> 16U) & 1U);
    const std::uint32_t quiet_nan = (bits & 0x80000000U) | 0x7fc00000U;
    return {static_cast<std::uint16_t>((std::isnan(from) ? quiet_nan : rounded) >> 16U)};
  } else {
    return plugin::convert<To>(from);
  }
}

template <class To, class From>
void convert_row(const Row& row) {
  To* __restrict to = row.as<To>(0);
  const From* from = row.as<From>(1);
  const Size count = row.count;
  const Size step = row.step[1];
  // Only these are common enough to repay a second loop.
  constexpr bool kIsCommon = std::is_same_v<To, float> || std::is_same_v<From, float> ||
                             std::is_same_v<To, std::int32_t> || std::is_same_v<To, std::int64_t>;
  if (kIsCommon && step == 1) {
    for (Size i = 0; i < count; ++i) to[i] = convert_element<To>(from[i]);
    return;
  }
  for (Size i = 0; i < count; ++i) to[i] = convert_element<To>(from[i * step]);
}

template <class To, class From>
Kernel dense_conversion(void (*convert)(const From*, To*, Size), Size count) {
  return [=](Addresses at) {
    parallel_for(count, 1, [&](Size begin, Size end) {
      convert(reinterpret_cast<const From*>(at[1]) + begin, reinterpret_cast<To*>(at[0]) + begin,
              end - begin);
    });
  };
}

}  // namespace

Kernel conversion_kernel(const FunctionKernels& functions, const View& from, const View& to) {
  if (from.layout.same_as(to.layout)) {
    if (from.type == STEPDOWN_FLOAT16 && to.type == STEPDOWN_FLOAT32)
      return dense_conversion(functions.widen_halves, to.layout.count());
    if (from.type == STEPDOWN_FLOAT32 && to.type == STEPDOWN_FLOAT16)
      return dense_conversion(functions.round_to_halves, to.layout.count());
    if (from.type == STEPDOWN_FLOAT32 && to.type == STEPDOWN_UINT8)
      return dense_conversion(functions.truncate_to_bytes, to.layout.count());
  }
  const RowKernel kernel = plugin::visit_type(to.type, [&]<class To>(To /*zero*/) {
    return plugin::visit_type(
        from.type, []<class From>(From /*zero*/) -> RowKernel { return convert_row<To, From>; });
  });
  return [loop = Loop(std::array{to, from}), kernel](Addresses at) { loop.run(kernel, at); };
}

}  // namespace stepdown::cpu
