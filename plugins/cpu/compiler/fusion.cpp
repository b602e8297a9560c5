#include "plugins/cpu/compiler/fusion.hpp"

#include <cstring>
#include <unordered_map>
#include <unordered_set>

namespace stepdown::onednn {
namespace {

using plugin::Node;
using plugin::Value;

bool is_quantised_layer(const Node& node) {
  return node.op == STEPDOWN_OP_QUANTIZED_MATMUL || node.op == STEPDOWN_OP_QUANTIZED_CONV;
}

bool is_bias(const Value& value, const Node& layer) {
  const std::int64_t columns = layer.output.shape.back();
  return is_dense_layer(layer) && value.constant != 0 && value.count() == columns &&
         (value.shape.empty() || value.shape.back() == columns);
}

// Only in this order: oneDNN's fast kernels take a sum as their first post-op or not at all.
bool absorb(Group& group, const Node& next, bool own) {
  const Value& so_far = group.result();
  if (group.activation || next.output.shape != so_far.shape) return false;
  if (next.op != STEPDOWN_OP_ADD) {
    if (!own || own_function(activation_of(next))) group.activation = activation_of(next);
    return group.activation.has_value();
  }

  const Value& other = next.inputs[next.inputs[0].id == so_far.id ? 1 : 0];
  if (group.bias == nullptr && is_bias(other, *group.head)) {
    group.bias = &other;
    return true;
  }
  if (group.residual != nullptr || (own && is_depthwise(*group.head)) ||
      other.shape != so_far.shape)
    return false;
  group.residual = &other;
  return true;
}

bool is_pointwise(const Node& node) {
  return node.op == STEPDOWN_OP_CONV && !is_depthwise(node) &&
         node.inputs[1].count() == node.inputs[1].shape[0] * node.inputs[1].shape[1] &&
         std::equal(node.output.shape.begin() + 2, node.output.shape.end(),
                    node.inputs[0].shape.begin() + 2) &&
         element_count(node.attributes.list(STEPDOWN_ATTR_STRIDES)) == 1;
}

bool is_plain_product(const Node& node) {
  return node.op == STEPDOWN_OP_MATMUL && !is_dense_layer(node) &&
         node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) == 0;
}

// The number by which a node scales its other operand, if it does no more than that.
std::optional<float> factor_of(const Node& node) {
  if ((node.op != STEPDOWN_OP_MUL && node.op != STEPDOWN_OP_DIV) ||
      node.output.type != STEPDOWN_FLOAT32)
    return std::nullopt;
  const std::size_t side = node.inputs[0].count() == 1 && node.inputs[0].constant != 0 ? 0 : 1;
  if (node.inputs[side].data.size() != sizeof(float) ||
      node.inputs[1 - side].shape != node.output.shape ||
      (side == 0 && node.op == STEPDOWN_OP_DIV)) {
    return std::nullopt;
  }
  float number = 0;
  std::memcpy(&number, node.inputs[side].data.data(), sizeof number);
  return node.op == STEPDOWN_OP_DIV ? 1 / number : number;
}

class Fuser {
 public:
  Fuser(const plugin::Subgraph& subgraph, bool with_own_kernels)
      : subgraph_(subgraph), own_(with_own_kernels) {
    for (const Node& node : subgraph.nodes) {
      writers_[node.id()] = &node;
      for (const Value& input : node.inputs) {
        last_reader_[input.id] = &node;
        ++reads_[input.id];
      }
    }
    for (const Value& output : subgraph.outputs) last_reader_[output.id] = nullptr;
  }

  std::vector<Group> run() {
    std::vector<Group> groups;
    for (const Node& node : subgraph_.nodes) {
      std::optional<Group> found = own_ ? attention_from(node) : std::nullopt;
      if (found) taken_.insert(found->nodes.begin(), found->nodes.end());
      if (found) groups.push_back(std::move(*found));
    }
    for (const Node& node : subgraph_.nodes) {
      if (!taken_.contains(&node)) groups.push_back(layer_from(node));
    }
    // A group runs where its last node stood, since its residual may come after its head.
    std::sort(groups.begin(), groups.end(),
              [](const Group& a, const Group& b) { return a.nodes.back() < b.nodes.back(); });
    return groups;
  }

 private:
  const Node* only_reader(std::uint64_t value) {
    return reads_[value] == 1 ? last_reader_[value] : nullptr;
  }

  const Node* after(const Node& node) {
    const Node* next = only_reader(node.id());
    return taken_.contains(next) ? nullptr : next;
  }

  Group layer_from(const Node& node) {
    Group group{.head = &node, .nodes = {&node}};
    const bool own = own_ && (has_own_kernel(node) || is_quantised_layer(node));
    if (node.op != STEPDOWN_OP_CONV && !is_dense_layer(node) && !own) return group;
    const Node* next = after(node);
    for (; next != nullptr && absorb(group, *next, own); next = after(*next)) {
      group.nodes.push_back(next);
      taken_.insert(next);
    }
    if (!own || next == nullptr || group.residual != nullptr || !is_pointwise(node) ||
        !has_own_kernel(*next) || !is_depthwise(*next))
      return group;
    taken_.insert(next);
    Group whole = layer_from(*next);
    whole.nodes.insert(whole.nodes.begin(), group.nodes.begin(), group.nodes.end());
    whole.expansion = std::make_shared<Group>(std::move(group));
    return whole;
  }

  // Exporters scale the scores, or the queries and the keys.
  const Value* unscaled(const Value& value, Group& group, float& scale) {
    const Node* writer = writers_[value.id];
    if (writer == nullptr || only_reader(value.id) == nullptr || taken_.contains(writer) ||
        !factor_of(*writer))
      return &value;
    scale *= factor_of(*writer).value_or(1);
    group.nodes.insert(group.nodes.begin(), writer);
    return &writer
                ->inputs[writer->inputs[0].count() == 1 && writer->inputs[0].constant != 0 ? 1 : 0];
  }

  // where(x == x, x, 0), if nothing else reads x.
  bool take_nan_guard(Group& group) {
    const std::uint64_t x = group.result().id;
    const Node* choice = last_reader_[x];
    if (reads_[x] != 3 || choice == nullptr || choice->op != STEPDOWN_OP_WHERE ||
        choice->inputs[1].id != x || choice->output.shape != group.result().shape ||
        choice->inputs[2].data != std::vector<std::byte>(sizeof(float)))
      return false;
    const Node* test = writers_[choice->inputs[0].id];
    if (test == nullptr || test->op != STEPDOWN_OP_EQUAL || test->inputs[0].id != x ||
        test->inputs[1].id != x || after(*test) != choice)
      return false;
    group.nodes.insert(group.nodes.end(), {test, choice});
    return true;
  }

  std::optional<Group> attention_from(const Node& scores) {
    if (!is_plain_product(scores) || taken_.contains(&scores)) return std::nullopt;
    Group group{.head = &scores, .nodes = {&scores}};
    Attention attention{nullptr, nullptr,
                        scores.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0};
    attention.queries = unscaled(scores.inputs[0], group, attention.scale);
    attention.keys = unscaled(scores.inputs[1], group, attention.scale);
    const auto take = [&](const auto& test) {
      const Node* next = after(*group.nodes.back());
      if (next == nullptr || !test(*next)) return false;
      group.nodes.push_back(next);
      return true;
    };
    const auto keeps_shape = [&](const Node& node) {
      return node.output.shape == scores.output.shape;
    };
    while (take([](const Node& node) { return factor_of(node).has_value(); }))
      attention.scale *= factor_of(*group.nodes.back()).value_or(1);
    const std::uint64_t unmasked = group.result().id;
    if (take([&](const Node& node) { return node.op == STEPDOWN_OP_ADD && keeps_shape(node); })) {
      attention.mask =
          &group.nodes.back()->inputs[group.nodes.back()->inputs[0].id == unmasked ? 1 : 0];
    }
    const auto is_softmax = [](const Node& node) {
      return node.op == STEPDOWN_OP_SOFTMAX &&
             node.attributes.axis() + 1 == node.output.shape.size();
    };
    const auto mixes = [&](const Node& node) {
      return is_plain_product(node) && node.inputs[0].id == group.result().id &&
             node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) == 0 &&
             std::equal(node.output.shape.begin(), node.output.shape.end() - 1,
                        scores.output.shape.begin(), scores.output.shape.end() - 1);
    };
    if (!take(is_softmax)) return std::nullopt;
    attention.zeroes_nans = take_nan_guard(group);
    if (!take(mixes)) return std::nullopt;
    attention.values = &group.nodes.back()->inputs[1];
    group.attention = attention;
    return group;
  }

  const plugin::Subgraph& subgraph_;
  bool own_;
  std::unordered_map<std::uint64_t, const Node*> writers_;
  std::unordered_map<std::uint64_t, const Node*> last_reader_;  // Null for an output.
  std::unordered_map<std::uint64_t, int> reads_;
  std::unordered_set<const Node*> taken_;
};

}  // namespace

bool is_dense_layer(const Node& node) {
  return node.op == STEPDOWN_OP_MATMUL && node.inputs[1].constant != 0 &&
         node.inputs[1].shape.size() == 2;
}

bool is_depthwise(const Node& node) {
  if (node.op != STEPDOWN_OP_CONV) return false;
  const std::int64_t groups = node.attributes.integer(STEPDOWN_ATTR_GROUPS);
  return groups > 1 && groups == node.inputs[0].shape[1] && groups == node.output.shape[1];
}

bool has_own_kernel(const Node& node) {
  if (node.op != STEPDOWN_OP_CONV) return is_dense_layer(node);
  // Ours copy their input with its padding.
  const auto modest = [&](stepdown_attribute_id pads) {
    return std::ranges::max(node.attributes.list(pads)) <= 256;
  };
  // Weights that are being trained are packed in each run, which only many pixels repay.
  const bool repays =
      node.inputs[1].constant != 0 || node.output.count() >= 256 * node.output.shape[1];
  return repays && node.output.shape.size() <= 4 && modest(STEPDOWN_ATTR_PADS_BEFORE) &&
         modest(STEPDOWN_ATTR_PADS_AFTER) &&
         (node.attributes.integer(STEPDOWN_ATTR_GROUPS) == 1 || is_depthwise(node));
}

std::optional<vector::Function> own_function(const std::optional<Activation>& activation) {
  using dnnl::algorithm;
  using vector::Function;
  if (!activation) return Function();
  switch (activation->algorithm) {
    case algorithm::eltwise_relu:
      return Function{activation->alpha == 0 ? Function::kClamp : Function::kLeakyRelu,
                      activation->alpha};
    case algorithm::eltwise_clip:
      return Function{Function::kClamp, activation->alpha, activation->beta};
    case algorithm::eltwise_logistic: return Function{Function::kSigmoid};
    case algorithm::eltwise_tanh: return Function{Function::kTanh};
    case algorithm::eltwise_gelu_erf: return Function{Function::kGelu};
    case algorithm::eltwise_gelu_tanh: return Function{Function::kGeluTanh};
    case algorithm::eltwise_swish: return Function{Function::kSwish};
    case algorithm::eltwise_hardswish: return Function{Function::kHardSwish};
    default: return std::nullopt;
  }
}

bool multiplies(const Node& node) {
  return node.op == STEPDOWN_OP_MATMUL || node.op == STEPDOWN_OP_CONV ||
         node.op == STEPDOWN_OP_CONV_TRANSPOSE || node.op == STEPDOWN_OP_CONV_WEIGHT_GRADIENT ||
         is_quantised_layer(node);
}

double work_of(const Node& node) {
  const auto results = static_cast<double>(node.output.count());
  if (!multiplies(node)) return results;
  if (node.op == STEPDOWN_OP_CONV_WEIGHT_GRADIENT)
    return results * static_cast<double>(node.inputs[0].count()) /
           static_cast<double>(node.output.shape[0]);
  if (node.op == STEPDOWN_OP_QUANTIZED_MATMUL)
    return results * static_cast<double>(node.inputs[1].shape[0]);
  const std::int64_t terms =
      node.op != STEPDOWN_OP_MATMUL
          ? node.inputs[1].count() / node.output.shape[1]
          : node.inputs[0].shape.end()[-1 - node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A)];
  return results * static_cast<double>(terms);
}

bool leans_on_library(const plugin::Subgraph& subgraph) {
  double all = 0;
  double librarys = 0;
  for (const Group& group : fuse(subgraph, true)) {
    for (const Node* node : group.nodes) {
      all += work_of(*node);
      if (multiplies(*node) && !group.attention && !has_own_kernel(*node))
        librarys += work_of(*node);
    }
  }
  return librarys > 0.02 * all;
}

std::vector<Group> fuse(const plugin::Subgraph& subgraph, bool with_own_kernels) {
  return Fuser(subgraph, with_own_kernels).run();
}

}  // namespace stepdown::onednn
