// What a model says about itself.

#include "sdk/onnxruntime/allocators.hpp"
#include "sdk/onnxruntime/key_values.hpp"
#include "sdk/onnxruntime/session.hpp"
#include "sdk/onnxruntime/table.hpp"

struct OrtModelMetadata {
  stepdown::Metadata fields{};
  stepdown::ort::TextMap properties{};  // Those of `fields`, to look up by key.
};

namespace stepdown::ort {
namespace {

template <std::string Metadata::*kField>
void add_text_field(auto& slot) {
  implement(slot, [](const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
    out = allocate_text(allocator, metadata.fields.*kField).release();
  });
}

// The array and each key are separate blocks. Null for none.
char** allocate_keys(const TextMap& properties, OrtAllocator& allocator) {
  std::vector<Allocated<char>> keys;
  for (const auto& [key, value] : properties) keys.push_back(allocate_text(allocator, key));
  Allocated<char*> array = allocate_array<char*>(allocator, keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) array[i] = keys[i].release();
  return array.release();
}

}  // namespace

void add_metadata(OrtApi& api) {
  implement(api.SessionGetModelMetadata, [](const OrtSession& session, OrtModelMetadata*& out) {
    OrtModelMetadata metadata{session.session.metadata()};
    for (const auto& [key, value] : metadata.fields.properties) metadata.properties[key] = value;
    out = new OrtModelMetadata(std::move(metadata));
  });
  release_with_delete(api.ReleaseModelMetadata);

  add_text_field<&Metadata::producer>(api.ModelMetadataGetProducerName);
  add_text_field<&Metadata::description>(api.ModelMetadataGetDescription);
  add_text_field<&Metadata::domain>(api.ModelMetadataGetDomain);
  add_text_field<&Metadata::graph_name>(api.ModelMetadataGetGraphName);
  add_text_field<&Metadata::graph_description>(api.ModelMetadataGetGraphDescription);
  implement(api.ModelMetadataGetVersion, [](const OrtModelMetadata& metadata, std::int64_t& out) {
    constexpr std::int64_t kUnset = INT64_MAX;  // As ONNX Runtime shows it.
    out = metadata.fields.version != 0 ? metadata.fields.version : kUnset;
  });

  implement(api.ModelMetadataLookupCustomMetadataMap,
            [](const OrtModelMetadata& metadata, OrtAllocator& allocator, std::string_view key,
               char*& out) {
              const auto found = metadata.properties.find(key);
              const bool has_key = found != metadata.properties.end();
              out = has_key ? allocate_text(allocator, found->second).release() : nullptr;
            });
  implement(api.ModelMetadataGetCustomMetadataMapKeys,
            [](const OrtModelMetadata& metadata, OrtAllocator& allocator, char**& keys,
               std::int64_t& count) {
              keys = allocate_keys(metadata.properties, allocator);
              count = std::ssize(metadata.properties);
            });
}

}  // namespace stepdown::ort
