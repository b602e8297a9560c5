// The inputs and attributes of STEPDOWN_OP_ATTENTION, for all who compute it.
#pragma once

#include <algorithm>

#include <stepdown/plugin/graph.hpp>

namespace stepdown::plugin {

// Positions among its inputs. The mask is the last, if there is one.
struct AttentionInputs {
  enum Position : std::size_t { kQueries, kKeys, kValues, kPastKeys, kPastValues, kLengths };

  std::size_t count;

  [[nodiscard]] bool has_past() const { return count > kLengths; }
  [[nodiscard]] bool has_mask() const { return count % 3 == 1; }
};

struct AttentionOptions {
  double scale = 1;
  double soft_cap = 0;
  bool causal = false;
  std::int64_t window = 0;
  bool zero_nans = false;

  static AttentionOptions of(const Attributes& attributes) {
    return {.scale = attributes.real(STEPDOWN_ATTR_ALPHA),
            .soft_cap = attributes.real(STEPDOWN_ATTR_SOFT_CAP),
            .causal = attributes.integer(STEPDOWN_ATTR_CAUSAL) != 0,
            .window = attributes.integer(STEPDOWN_ATTR_WINDOW),
            .zero_nans = attributes.integer(STEPDOWN_ATTR_ZERO_NANS) != 0};
  }

  [[nodiscard]] Attributes attributes() const {
    return {{STEPDOWN_ATTR_ALPHA, {}, scale},
            {STEPDOWN_ATTR_SOFT_CAP, {}, soft_cap},
            {STEPDOWN_ATTR_CAUSAL, {causal ? 1 : 0}},
            {STEPDOWN_ATTR_WINDOW, {window}},
            {STEPDOWN_ATTR_ZERO_NANS, {zero_nans ? 1 : 0}}};
  }

  // The first key that a query sees, and the one past its last. `keys` counts those of the past
  // too, and `masked_from` is the mask's width.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> keys_seen(std::int64_t query,
                                                                std::int64_t queries,
                                                                std::int64_t keys,
                                                                std::int64_t masked_from) const {
    const std::int64_t own_end = causal ? keys - (queries - 1 - query) : keys;
    const std::int64_t end = std::clamp<std::int64_t>(own_end, 0, masked_from);
    const std::int64_t begin = causal && window != 0 ? own_end - window : 0;
    return {std::clamp<std::int64_t>(begin, 0, end), end};
  }
};

}  // namespace stepdown::plugin
