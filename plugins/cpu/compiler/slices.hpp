// If no op mixes the items of a batch, the batch can run a few items at a time, so that each layer
// finds the last one's result in the cache. Those few items are a slice.
#pragma once

#include <stepdown/plugin/graph.hpp>

namespace stepdown::cpu {

struct Slices {
  std::int64_t count = 1;
  // So many threads take whole slices. With 1, all the threads share each slice's layers.
  int side_by_side = 1;
  // The size of one slice of each input and output.
  std::vector<std::uint64_t> input_bytes;
  std::vector<std::uint64_t> output_bytes;
};

// Makes `subgraph` that of one slice. Where slicing isn't possible, or doesn't pay, the whole batch
// is the only slice.
Slices cut_into_slices(plugin::Subgraph& subgraph, int threads);

}  // namespace stepdown::cpu
