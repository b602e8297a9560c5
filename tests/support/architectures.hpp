// Five common networks at their real width and depth, with random weights.
#pragma once

#include "tests/support/sessions.hpp"

namespace stepdown::test {

inline constexpr std::array kArchitectures{"LeNet", "ResNet50", "MobileNetV2", "MiniLM", "ViT"};

struct Network {
  std::string bytes;
  Feeds feeds;
};

// A batch repeats this many items, and the weights are the same for every batch and type. So the
// answers of a large batch are known from a small one.
inline constexpr std::int64_t kDistinctItems = 3;

// `small` makes pictures 32 pixels wide rather than 224, and sentences 9 tokens long, not 128.
Network architecture(const std::string& name, Type type, std::int64_t batch, bool small);

// A convolution, a pool and a product over 2 channels of 6x6, for any batch: few calls of each
// kind.
Network tiny_network(std::int64_t batch);

}  // namespace stepdown::test
