// Each node joins the group that it continues, or starts one. A group stands where its last link
// did, so all that it reads is there by then.

#include "plugins/cuda/compiler/fusion.hpp"

#include "plugins/cuda/compiler/families.hpp"

namespace stepdown::cuda {
namespace {

// The results of siblings share their memory, and so all live as long as the last is needed.
constexpr std::size_t kMaxSiblings = 3;

// Integers would have to wrap between links.
bool can_be_link(const Node& node) {
  return family_of(node.op) == Family::kElementwise && is_float(node.output.type) &&
         node.op != STEPDOWN_OP_WHERE && node.op != STEPDOWN_OP_CAST;
}

class Grouper {
 public:
  explicit Grouper(const plugin::Subgraph& subgraph) : subgraph_(subgraph), dataflow_(subgraph) {}

  std::vector<Group> run() {
    for (const Node& node : subgraph_.nodes) {
      if (!join_as_link(node) && !join_as_norm(node)) add({&node});
    }
    std::erase_if(groups_, [](const std::optional<Group>& group) { return !group; });
    std::vector<Group> groups;
    groups.reserve(groups_.size());
    for (std::optional<Group>& group : groups_) groups.push_back(std::move(*group));
    return groups;
  }

 private:
  void add(Group group) {
    // The links work in place, and a view's memory is another value's.
    if (family_of(group.head->op) != Family::kMovement) open_[group.result->id] = groups_.size();
    groups_.emplace_back(std::move(group));
  }

  bool join_as_link(const Node& node) {
    if (!can_be_link(node)) return false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Value& input = node.inputs[i];
      const auto before = open_.find(input.id);
      if (before == open_.end() || input.shape != node.output.shape ||
          dataflow_.free_sole_reader(input) == nullptr)
        continue;
      Group group = *std::exchange(groups_[before->second], std::nullopt);
      group.tail.push_back({&node, i});
      group.result = &node.output;
      add(std::move(group));
      return true;
    }
    return false;
  }

  // The norm runs earlier than it stood, which it can if its other inputs are constants.
  bool join_as_norm(const Node& node) {
    if (node.op != STEPDOWN_OP_LAYER_NORM && node.op != STEPDOWN_OP_RMS_NORM) return false;
    const Value& x = node.inputs[0];
    const auto before = open_.find(x.id);
    if (before == open_.end() || node.inputs[1].constant == 0 || node.inputs.back().constant == 0)
      return false;
    groups_[before->second]->norm = {&node, dataflow_.free_sole_reader(x) != nullptr};
    open_.erase(before);
    return true;
  }

  const plugin::Subgraph& subgraph_;
  plugin::Dataflow dataflow_;
  std::vector<std::optional<Group>> groups_;  // Empty where one has moved on with a link.
  std::unordered_map<std::uint64_t, std::size_t> open_;  // By result: groups that can grow.
};

// Null unless the group's first link adds one.
const Value* bias_of(const Group& group) {
  if (group.tail.empty() || group.tail.front().node->op != STEPDOWN_OP_ADD) return nullptr;
  const Value& addend = group.tail.front().other();
  return plugin::is_bias(addend, group.head->output) ? &addend : nullptr;
}

bool are_siblings(const Group& a, const Group& b) {
  return a.head->inputs[0].id == b.head->inputs[0].id &&
         a.head->attributes.all() == b.head->attributes.all() &&
         (bias_of(a) == nullptr) == (bias_of(b) == nullptr);
}

void make_siblings(std::span<Group* const> groups) {
  const auto siblings = std::make_shared<Siblings>();
  for (Group* group : groups) {
    group->siblings = siblings;
    siblings->layers.push_back(group->head);
    if (const Value* bias = bias_of(*group)) {
      siblings->biases.push_back(*bias);
      group->tail.erase(group->tail.begin());
    }
  }
}

// Only layers with no other between them, so that none is computed long before it is needed.
void find_siblings(std::vector<Group>& groups) {
  std::vector<Group*> layers;
  for (Group& group : groups) {
    if (plugin::multiplies_by_weights(*group.head)) layers.push_back(&group);
  }
  for (std::span rest = layers; !rest.empty();) {
    std::size_t count = 1;
    while (count < std::min(rest.size(), kMaxSiblings) && are_siblings(*rest[0], *rest[count]))
      ++count;
    if (count > 1) make_siblings(rest.first(count));
    rest = rest.subspan(count);
  }
}

}  // namespace

std::vector<Group> fuse(const plugin::Subgraph& subgraph) {
  std::vector<Group> groups = Grouper(subgraph).run();
  find_siblings(groups);
  return groups;
}

}  // namespace stepdown::cuda
