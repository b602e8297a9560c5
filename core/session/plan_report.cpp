#include "core/session/plan_report.hpp"

#include <algorithm>

namespace stepdown::core {
namespace {

Json op_json(Op op) { return op == kLeaf ? Json() : Json(std::string(op_info(op).name)); }

Json node_name_json(const onnx::Model& model, std::optional<Origin> origin) {
  return origin ? Json(model.nodes[*origin].name) : Json();
}

// The copies that go the same way between the same two ops.
struct CopyPlace {
  std::string backend;
  bool is_upload;
  Op writer = kLeaf;
  Op reader = kLeaf;
  std::optional<Origin> origin{};  // Of the first one's end on the device.
  std::uint64_t count = 1;
  std::uint64_t bytes = 0;

  [[nodiscard]] auto key() const { return std::tie(backend, is_upload, writer, reader); }
};

CopyPlace place_of(const CopyStep& copy, const Device& copier, const Provenance& provenance) {
  CopyPlace place{.backend = copier.id(),
                  .is_upload = copy.direction == STEPDOWN_HOST_TO_DEVICE,
                  .bytes = copy.bytes};
  const auto found = provenance.copies.find({copy.value, copier.domain()});
  if (found == provenance.copies.end()) return place;  // A trainer's weight, or its next version.
  const CopyEnds& ends = found->second;
  const PlacedNode& writer = provenance.nodes[ends.writer];
  const PlacedNode* reader = ends.reader ? &provenance.nodes[*ends.reader] : nullptr;
  place.writer = writer.op;
  if (reader != nullptr) place.reader = reader->op;

  const PlacedNode& on_device = place.is_upload && reader != nullptr ? *reader : writer;
  if (const Device* device = on_device.assignment.device) place.backend = device->id();
  if (!on_device.origins.empty()) place.origin = on_device.origins.front();
  return place;
}

// Those with the most bytes come first.
std::vector<CopyPlace> copy_places(const Snapshot& snapshot) {
  std::vector<CopyPlace> places;
  for (const auto& plan : snapshot.plans) {
    for (const Step& step : plan->schedule.steps) {
      const auto* copy = std::get_if<CopyStep>(&step.action);
      const Device* copier = plan->schedule.arenas[step.arena].device;
      if (copy == nullptr || copier == nullptr) continue;
      CopyPlace place = place_of(*copy, *copier, *plan->provenance);
      const auto same = std::ranges::find(places, place.key(), &CopyPlace::key);
      if (same == places.end()) {
        places.push_back(std::move(place));
      } else {
        ++same->count;
        same->bytes += place.bytes;
      }
    }
  }
  std::ranges::stable_sort(places, std::greater(), &CopyPlace::bytes);
  return places;
}

}  // namespace

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json reason_json(const std::optional<Reason>& reason) {
  if (!reason) return {};
  return Json::object({{"code", reason->code},
                       {"message", reason->message},
                       {"found", text_or_null(reason->found)},
                       {"required", text_or_null(reason->required)},
                       {"remedy", reason->remedy}});
}

Json subgraphs_json(const Snapshot& snapshot) {
  std::map<std::string, std::size_t> counts;
  for (const auto& plan : snapshot.plans) {
    for (const CompiledPtr& program : plan->programs) ++counts[program->device->id()];
  }
  Json::Array all;
  for (const auto& [backend, count] : counts)
    all.push_back(Json::object({{"backend", backend}, {"count", count}}));
  return all;
}

Json copies_json(const onnx::Model& model, const Snapshot& snapshot) {
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
  Json::Array places;
  for (const CopyPlace& place : copy_places(snapshot)) {
    count += place.count;
    bytes += place.bytes;
    places.push_back(Json::object({{"backend", place.backend},
                                   {"direction", place.is_upload ? "upload" : "download"},
                                   {"writer", op_json(place.writer)},
                                   {"reader", op_json(place.reader)},
                                   {"node", node_name_json(model, place.origin)},
                                   {"count", place.count},
                                   {"bytes", place.bytes}}));
  }
  return Json::object({{"count", count}, {"bytes", bytes}, {"places", places}});
}

Json declined_ops_json(const onnx::Model& model, const Snapshot& snapshot) {
  std::vector<DeclinedOp> declined;
  for (const auto& plan : snapshot.plans) {
    for (const DeclinedOp& each : plan->provenance->declined_ops) merge_declined(declined, each);
  }
  std::ranges::stable_sort(declined, std::greater(), &DeclinedOp::count);
  Json::Array all;
  for (const DeclinedOp& each : declined) {
    all.push_back(Json::object({{"backend", each.backend},
                                {"op", op_json(each.op)},
                                {"part_of", op_json(each.part_of)},
                                {"takes_parts", each.is_taken_in_parts},
                                {"count", each.count},
                                {"node", node_name_json(model, each.origin)},
                                {"reason", reason_json(each.reason)}}));
  }
  return all;
}

}  // namespace stepdown::core
