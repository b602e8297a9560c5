#include "plugins/cuda/compiler/builder.hpp"

#include <bit>

#include "common/axes.hpp"
#include "plugins/cuda/compiler/lowering.hpp"

namespace stepdown::cuda {

Kernel for_type(Kernel first, Type type) {
  int step = type_info(type).kind == 'i' ? 2 : 3;
  if (is_float(type)) step = type == STEPDOWN_FLOAT64 ? 1 : 0;
  return static_cast<Kernel>(static_cast<int>(first) + step);
}

Kernel for_width(Kernel first, Index width) {
  return static_cast<Kernel>(static_cast<int>(first) +
                             std::countr_zero(static_cast<unsigned>(width)));
}

bool has_vector_kernels(Type type) { return is_float(type) && type != STEPDOWN_FLOAT64; }

Kernel for_stored(Kernel float32, Type type) {
  int step = 0;
  if (type == STEPDOWN_FLOAT16) step = 1;
  if (type == STEPDOWN_BFLOAT16) step = 2;
  return static_cast<Kernel>(static_cast<int>(float32) + step);
}

Builder::Builder(const Gpu& gpu, const Blas& blas, BlasLt* blas_lt, Weights& weights,
                 const plugin::Subgraph& subgraph, std::uint64_t share)
    : gpu_(gpu),
      blas_(blas),
      blas_lt_(blas_lt),
      weights_(weights),
      subgraph_(subgraph),
      share_(share) {
  for (const Value& input : subgraph.inputs) {
    define(input, allocate(input.type, input.shape));
    storages_.back() = {Storage::kInput, storages_.size() - 1};
  }
  for (std::size_t i = 0; i < subgraph.outputs.size(); ++i)
    undelivered_.emplace(subgraph.outputs[i].id, i);
}

void Builder::deliver(const Value& value) {
  const auto [first, end] = undelivered_.equal_range(value.id);
  for (auto output = first; output != end; ++output) {
    node_ = value.id;
    View result = view(value);
    // Memory that holds exactly this output, as the caller wants it, becomes the caller's.
    const Storage& storage = storages_[result.storage];
    if (storage.kind != Storage::kScratch || storage.lifetime.bytes != value.bytes() ||
        !result.is_row_major()) {
      const View source = std::exchange(result, allocate(value.type, value.shape));
      copy(*this, source, result);
    }
    storages_[result.storage] = {Storage::kOutput, output->second};
  }
  undelivered_.erase(first, end);
}

std::unique_ptr<Program> Builder::finish(WeightMemory& weight_memory, ReplayPolicy policy) {
  for (const Value& output : subgraph_.outputs) deliver(output);
  return std::make_unique<Program>(gpu_, weight_memory, std::move(storages_), std::move(steps_),
                                   std::vector(tf32_nodes_.begin(), tf32_nodes_.end()), policy);
}

View Builder::weight(WeightSource source) {
  const Shape shape = source.shape();
  View made{0, 0, source.parts[0].type, shape, strides::dense_in(shape, source.order)};
  std::shared_ptr<Weight> shared = weights_.get(source.key());
  const auto [known, is_new] = weight_storages_.try_emplace(shared.get(), storages_.size());
  if (is_new) storages_.push_back({Storage::kWeight, 0, {}, std::move(shared), std::move(source)});
  made.storage = known->second;
  return made;
}

View Builder::view(const Value& value) {
  return value.constant != 0 ? row_major(value) : values_.at(value.id);
}

View Builder::dense(const Value& value, const strides::Order& order) {
  if (value.constant != 0) return weight({.parts = {value}, .order = order});
  return dense(values_.at(value.id), order);
}

View Builder::dense(const View& view, const strides::Order& order) {
  if (view.is_dense_in(order) && view.starts_on_a_vector()) {
    return {view.storage, view.offset, view.type, view.shape, strides::dense_in(view.shape, order)};
  }
  View made = allocate(view.type, view.shape, order);
  copy(*this, view, made);
  return made;
}

View Builder::row_major(const Value& value) {
  return dense(value, strides::row_major_order(value.shape.size()));
}

View Builder::allocate(Type type, const Shape& shape, const strides::Order& order) {
  View made{storages_.size(), 0, type, shape, strides::dense_in(shape, order)};
  storages_.push_back(
      {.lifetime = {static_cast<std::uint64_t>(made.count() * made.width()), SIZE_MAX, 0}});
  return made;
}

View Builder::allocate(Type type, const Shape& shape) {
  return allocate(type, shape, strides::row_major_order(shape.size()));
}

View Builder::workspace(std::uint64_t bytes) {
  return allocate(STEPDOWN_UINT8, {static_cast<Index>(bytes)});
}

void Builder::add(const char* name, const Views& views, Enqueue enqueue, Index launches) {
  Step step{name, node_, {}, std::move(enqueue), launches};
  for (const std::optional<View>& view : views) {
    std::optional<Step::Place>& place = step.places.emplace_back();
    if (!view) continue;
    place = {view->storage, view->offset * view->width()};
    plugin::Lifetime& lifetime = storages_[view->storage].lifetime;
    lifetime.first = std::min(lifetime.first, steps_.size());
    lifetime.last = steps_.size();
  }
  steps_.push_back(std::move(step));
}

void Builder::multiply(const Product& product, const View& a, const View& b, const View& c) {
  if (!product.fits()) {
    throw plugin::Failure(
        STEPDOWN_UNSUPPORTED,
        plugin::unsupported("a product of " + shape_text(Shape{product.batch, product.rows,
                                                               product.depth, product.columns}),
                            "sizes below 2^31"));
  }
  if (blas_.uses_tf32(product.type)) note_tf32();
  add("cublas_gemm", {a, b, c, workspace(blas_.workspace_bytes())},
      [&blas = blas_, product](const Queue& queue, std::span<const Address> at) {
        blas.multiply(queue, product, at[0], at[1], at[2], at[3]);
      });
}

std::uint64_t Builder::workspace_limit() const {
  return std::min(share_ / 32, std::uint64_t{512} << 20);
}

}  // namespace stepdown::cuda
