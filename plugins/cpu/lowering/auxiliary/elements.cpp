// Gathering and scattering single elements. Three views are walked together, each as it lies: the
// indices, the values that are read or written in order, and the table that the indices point into.
// Exporters mostly expand a short list of indices, and a whole row then moves at once.

#include <algorithm>
#include <cstring>

#include "plugins/cpu/kernels/arithmetic.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {
namespace {

// An axis of the walk. The strides of the values and of the table count elements.
struct WalkAxis {
  Size size = 1;
  Size values = 0;
  Size index_bytes = 0;
  Size table = 0;  // 0 along the op's own axis, where the index decides.
};

template <class T>
struct WalkPosition {
  T* values;
  const std::byte* indices;
  T* table;

  [[nodiscard]] WalkPosition moved(const WalkAxis& axis, Size steps) const {
    return {values + steps * axis.values, indices + steps * axis.index_bytes,
            table + steps * axis.table};
  }
};

class ElementWalk {
 public:
  // Follows the values through memory, and merges the axes that continue each other in all three.
  ElementWalk(const plugin::Node& node, const View& values, const View& indices, const View& table)
      : index_size_(table.shape()[node.attributes.axis()]),
        index_stride_(table.layout.strides[node.attributes.axis()]),
        count_(values.layout.count()),
        has_int32_indices_(indices.type == STEPDOWN_INT32),
        node_(node.id()) {
    for (const std::size_t i : values.layout.order()) {
      WalkAxis axis{.size = values.shape()[i],
                    .values = values.layout.strides[i],
                    .index_bytes = indices.layout.strides[i] * indices.width(),
                    .table = i == node.attributes.axis() ? 0 : table.layout.strides[i]};
      if (axis.size == 1) continue;
      if (!axes_.empty() && continues(axes_.back(), axis)) {
        axis.size *= axes_.back().size;
        axes_.pop_back();
      }
      axes_.push_back(axis);
    }
    if (axes_.empty()) axes_.emplace_back();
  }

  // Calls move(value, element of the table) for each index. Indices may repeat, so the threads of a
  // walk that `writes_table` share out an axis along which the table moves.
  template <class T, class Move>
  void run(WalkPosition<T> start, bool writes_table, Move move) const {
    const auto can_be_shared = [&](const WalkAxis& axis) {
      return !writes_table || axis.table != 0;
    };
    const auto found = std::ranges::find_if(axes_, can_be_shared);
    if (found == axes_.end()) return walk<T>(axes_, start, move);

    const std::size_t shared = found - axes_.begin();
    // Threads that took turns within a cache line would slow each other down.
    constexpr Size kMinRun = 256;
    const Size block = ceil_div(kMinRun, std::max<Size>(std::abs(found->values), 1));
    const Size work_each = 4 * block * (count_ / found->size);
    parallel_for(ceil_div(found->size, block), work_each, [&](Size begin, Size end) {
      std::array<WalkAxis, STEPDOWN_MAX_RANK> part;
      std::ranges::copy(axes_, part.begin());
      part[shared].size = std::min(end * block, found->size) - begin * block;
      walk<T>({part.data(), axes_.size()}, start.moved(*found, begin * block), move);
    });
  }

 private:
  static bool continues(const WalkAxis& outer, const WalkAxis& inner) {
    return outer.values == inner.values * inner.size &&
           outer.index_bytes == inner.index_bytes * inner.size &&
           outer.table == inner.table * inner.size;
  }

  template <class T, class Move>
  void walk(std::span<const WalkAxis> axes, WalkPosition<T> start, Move move) const {
    if (axes.size() == 1 && has_int32_indices_) return walk_row<std::int32_t>(axes[0], start, move);
    if (axes.size() == 1) return walk_row<Size>(axes[0], start, move);
    for (Size i = 0; i < axes[0].size; ++i) walk(axes.subspan(1), start.moved(axes[0], i), move);
  }

  template <class Index, class T, class Move>
  void walk_row(WalkAxis axis, WalkPosition<T> start, Move move) const {
    const Size size = index_size_;
    const Size stride = index_stride_;
    const auto offset_of = [&](const std::byte* place) {
      const Size index = *reinterpret_cast<const Index*>(place);
      if (!is_in_range(index, size)) fail(index);
      return from_the_start(index, size) * stride;
    };
    if (axis.index_bytes != 0) {
      for (Size i = 0; i < axis.size; ++i) {
        const WalkPosition<T> at = start.moved(axis, i);
        move(*at.values, at.table[offset_of(at.indices)]);
      }
      return;
    }
    T* row = start.table + offset_of(start.indices);
    if (axis.values == 1 && axis.table == 1) return move.rows(start.values, row, axis.size);
    for (Size i = 0; i < axis.size; ++i) move(start.values[i * axis.values], row[i * axis.table]);
  }

  [[noreturn]] void fail(Size index) const {
    throw plugin::index_out_of_range(index, index_size_, node_);
  }

  std::vector<WalkAxis> axes_;  // From the outermost.
  Size index_size_;
  Size index_stride_;
  Size count_;
  bool has_int32_indices_;
  std::uint64_t node_;
};

// Elements are moved as bytes: their real type is not the integer that stands in for it.
template <bool IntoTable>
struct CopyElement {
  template <class T>
  void operator()(T& value, T& element) const {
    std::memcpy(IntoTable ? &element : &value, IntoTable ? &value : &element, sizeof(T));
  }
  template <class T>
  void rows(T* values, T* elements, Size count) const {
    std::memcpy(IntoTable ? elements : values, IntoTable ? values : elements, count * sizeof(T));
  }
};

template <class Function>
struct CombineElement {
  template <class T>
  void operator()(const T& value, T& element) const {
    element = Function()(element, value);
  }
  template <class T>
  void rows(const T* values, T* elements, Size count) const {
    // The compiler turns a block of a fixed size into vector code.
    std::array<T, 4> block;
    Size done = 0;
    for (; done + std::ssize(block) <= count; done += std::ssize(block)) {
      for (Size i = 0; i < std::ssize(block); ++i)
        block[i] = Function()(elements[done + i], values[done + i]);
      std::memcpy(elements + done, block.data(), sizeof block);
    }
    for (; done < count; ++done) (*this)(values[done], elements[done]);
  }
};

// Its places are the values, the indices and the table.
template <class T, class Move>
Kernel walk_kernel(const ElementWalk& walk, bool writes_table, Move move) {
  return [=](Addresses at) {
    const WalkPosition<T> start{reinterpret_cast<T*>(at[0]), at[1], reinterpret_cast<T*>(at[2])};
    walk.run(start, writes_table, move);
  };
}

template <bool IntoTable>
Kernel copying_kernel(const ElementWalk& walk, Size width) {
  return visit_width(width, [&]<class T>(T /*zero*/) {
    return walk_kernel<T>(walk, IntoTable, CopyElement<IntoTable>());
  });
}

Kernel combining_kernel(const ElementWalk& walk, Type type, plugin::Op combine) {
  return visit_computed(type, [&]<class T>(T /*zero*/) {
    const auto by = [&]<class Function>(Function /*function*/) {
      return walk_kernel<T>(walk, /*writes_table=*/true, CombineElement<Function>());
    };
    switch (combine) {
      case STEPDOWN_OP_ADD: return by(arithmetic::kAdd);
      case STEPDOWN_OP_MUL: return by(arithmetic::kMul);
      case STEPDOWN_OP_MIN: return by(arithmetic::kMin);
      default: return by(arithmetic::kMax);
    }
  });
}

}  // namespace

View lower_gather_elements(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const Shape& shape = node.output.shape;
  const View table = compiler.view(node.inputs[0]);
  const View indices = compiler.view(node.inputs[1]);
  const Layout& model = indices.layout.is_dense() ? indices.layout : table.layout;
  View result = compiler.allocate(table.type, Layout::ordered(shape, model.order()));
  const ElementWalk walk(node, result, indices, table);
  compiler.add_kernel("gather elements", {result.place, indices.place, table.place},
                      copying_kernel<false>(walk, table.width()));
  return result;
}

View lower_scatter_elements(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const plugin::Value& data = node.inputs[0];
  auto combine = static_cast<plugin::Op>(node.attributes.integer(STEPDOWN_ATTR_COMBINE));
  // A sum of many bools would wrap.
  if (data.type == STEPDOWN_BOOL && combine == STEPDOWN_OP_ADD) combine = STEPDOWN_OP_MAX;
  const Type type = combine != 0 ? computed_as(data.type) : data.type;
  const View updates = compiler.converted(compiler.view(node.inputs[2]), type);
  const View indices = compiler.view(node.inputs[1]).broadcast(updates.shape());

  View table = compiler.converted(compiler.view(data), type);
  const bool is_own_copy = type != data.type;
  if (!is_own_copy && !(table.layout.is_dense() && compiler.may_overwrite(data, table))) {
    const Layout& model = table.layout.is_dense() ? table.layout : updates.layout;
    const View copy = compiler.allocate(type, Layout::ordered(data.shape, model.order()));
    compiler.copy(table, copy);
    table = copy;
  }
  const ElementWalk walk(node, updates, indices, table);
  compiler.add_kernel("scatter elements", {updates.place, indices.place, table.place},
                      combine != 0 ? combining_kernel(walk, type, combine)
                                   : copying_kernel<true>(walk, table.width()));
  return compiler.converted(table, data.type);
}

}  // namespace stepdown::cpu
