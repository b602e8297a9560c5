// Small language models, and the ops that they are made of.
#pragma once

#include "tests/support/random_models.hpp"

namespace stepdown::test {

// Two layers, whose four heads of queries share two of keys. It takes input_ids, attention_mask and
// past_key_values.*, and gives logits and present.*.
class TinyDecoder {
 public:
  enum class Spelling {
    kFused,    // As ONNX Runtime's builder writes it, with 4-bit weights.
    kInParts,  // As PyTorch exports the models of Hugging Face's transformers.
  };

  static constexpr std::int64_t kLayers = 2;
  static constexpr std::int64_t kVocabulary = 50;
  static constexpr std::int64_t kMaxTokens = 300;
  // Of one token's keys and values, in float32.
  static constexpr std::int64_t kCacheBytes = kLayers * 2 * 2 * 16 * 4;

  explicit TinyDecoder(Spelling spelling, Type type = STEPDOWN_FLOAT32);

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

  // For `count` tokens of a fixed text, from number `first` on, and a state that has those before.
  // Each item of the batch has a text of its own.
  static Feeds tokens(std::int64_t first, std::int64_t count, std::int64_t batch = 1);
  // For a run without a state that starts the text.
  [[nodiscard]] Feeds without_a_past(Feeds feeds) const;

  // Their logits, from a run of the whole text on `reference` without a state.
  [[nodiscard]] Tensor logits(std::int64_t first, std::int64_t count, std::int64_t batch = 1) const;

  // Runs the next `count` tokens, and compares the logits with those.
  testing::AssertionResult reads(const Session& session, State& state, std::int64_t count,
                                 std::int64_t batch = 1) const;

 private:
  Type type_;
  std::string bytes_;
  mutable std::map<std::int64_t, Tensor> known_logits_;  // Of the longest text so far, by batch.
};

// One GroupQueryAttention, with any of its options, and all its outputs.
RandomModel random_grouped_attention(unsigned seed);

// One MatMulNBits that doesn't round its input, or one GatherBlockQuantized.
RandomModel random_block_op(unsigned seed);

}  // namespace stepdown::test
