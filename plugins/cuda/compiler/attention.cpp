// Attention as one launch of kernels/attention.cuh.

#include <bit>

#include "plugins/cuda/compiler/lowering.hpp"

namespace stepdown::cuda {
namespace {

struct AttentionKernel {
  Index max_depth;
  Kernel float32;
};

constexpr AttentionKernel kAttentionKernels[] = {{32, Kernel::attention_32_f32},
                                                 {64, Kernel::attention_64_f32},
                                                 {128, Kernel::attention_128_f32}};

// About as many as a large GPU runs at once, with the registers that these kernels take.
constexpr Index kBusyWarps = 1024;

Index depth_of(const AttentionPattern& parts) { return parts.queries->shape.back(); }
Index value_depth_of(const AttentionPattern& parts) { return parts.values->shape.back(); }
Index key_count_of(const AttentionPattern& parts) { return parts.values->shape.end()[-2]; }

std::optional<Kernel> kernel_for(const AttentionPattern& parts) {
  for (const auto& [max_depth, float32] : kAttentionKernels) {
    if (std::max(depth_of(parts), value_depth_of(parts)) <= max_depth)
      return for_stored(float32, parts.result().type);
  }
  return std::nullopt;
}

// With the heads of the result, which are all the axes before its last two.
View for_each_head(const View& view, const Shape& result, Index rows, Index columns) {
  Shape shape(result.begin(), result.end() - 2);
  shape.insert(shape.end(), {rows, columns});
  return view.broadcast(shape);
}

// Copies the view unless its rows are whole vectors.
View in_vectors(Builder& builder, const View& view, const Shape& result) {
  const View rows = view.has_vectors_along(view.shape.size() - 1)
                        ? view
                        : builder.dense(view, strides::row_major_order(view.shape.size()));
  return for_each_head(rows, result, view.shape.end()[-2], view.shape.back());
}

HeadMatrices matrices_of(const View& view) {
  const View heads = view.select(strides::row_major_order(view.shape.size() - 2));
  return {.head = heads.indexer(), .row_stride = view.strides.end()[-2]};
}

int warps_per_tile(const Attention& p) {
  const Index steps = ceil_div(p.key_count, Attention::kKeysPerStep);
  const Index wanted = std::min({kBusyWarps / p.tiles, steps, Index{kThreads / kWarp}});
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max<Index>(wanted, 1))));
}

}  // namespace

bool has_attention_kernel(const Gpu& gpu, const AttentionPattern& parts) {
  const Value& result = parts.result();
  if (gpu.kernel_capability() < 80 || !has_vector_kernels(result.type)) return false;
  const Index vector = kVectorBytes / static_cast<Index>(type_info(result.type).bytes);
  const bool is_in_vectors = depth_of(parts) % vector == 0 && value_depth_of(parts) % vector == 0;
  const bool counts_fit = std::max(result.shape.end()[-2], key_count_of(parts)) <= kMaxSmallIndex;
  return is_in_vectors && counts_fit && kernel_for(parts).has_value();
}

View lower_attention(Builder& builder, const AttentionPattern& parts) {
  const Shape& shape = parts.result().shape;
  const Index query_count = shape.end()[-2];
  const Index key_count = key_count_of(parts);
  const View given_keys = builder.view(*parts.keys);
  const View queries = in_vectors(builder, builder.view(*parts.queries), shape);
  const View keys =
      in_vectors(builder, parts.keys_by_rows ? given_keys : given_keys.transposed(), shape);
  const View values = in_vectors(builder, builder.view(*parts.values), shape);
  // [batch, heads, queries, depth] is next transposed to [batch, queries, heads, depth].
  strides::Order order = strides::row_major_order(shape.size());
  if (shape.size() == 4) std::swap(order[1], order[2]);
  View result = builder.allocate(parts.result().type, shape, order);

  const Index tiles_per_head = ceil_div(query_count, Attention::kQueriesPerTile);
  Attention p{.queries = matrices_of(queries),
              .keys = matrices_of(keys),
              .values = matrices_of(values),
              .result = matrices_of(result),
              .query_count = static_cast<int>(query_count),
              .key_count = static_cast<int>(key_count),
              .depth = static_cast<int>(depth_of(parts)),
              .value_depth = static_cast<int>(value_depth_of(parts)),
              .tiles = result.count() / (query_count * shape.back()) * tiles_per_head,
              .tiles_per_head = Divisor::of(tiles_per_head),
              .scale = parts.scale,
              .zeroes_nans = parts.zeroes_nans};
  p.warps_per_tile = warps_per_tile(p);
  Views views{queries, keys, values, result};
  if (parts.mask != nullptr) {
    const View mask = for_each_head(builder.view(*parts.mask), shape, query_count, key_count);
    p.mask = matrices_of(mask);
    p.mask_column_stride = mask.strides.back();
    views.push_back(mask);
  }
  builder.launch(kernel_for(parts).value(), p.tiles * p.warps_per_tile * kWarp, p, views,
                 [](Attention& bound, std::span<const Address> at) {
                   bound.queries.data = at[0];
                   bound.keys.data = at[1];
                   bound.values.data = at[2];
                   bound.result.data = at[3];
                   bound.mask.data = at[4];
                 });
  return result;
}

}  // namespace stepdown::cuda
