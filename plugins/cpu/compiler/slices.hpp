// Running a batch in slices, so that each layer finds the last one's result in the cache.
#pragma once

#include <stepdown/plugin/graph.hpp>

namespace stepdown::onednn {

struct Slices {
  std::int64_t count = 1;
  // So many threads take whole slices. With 1, all the threads share each slice's layers.
  int side_by_side = 1;
  // The size of one slice of each input and output.
  std::vector<std::uint64_t> input_bytes;
  std::vector<std::uint64_t> output_bytes;
};

// Makes `subgraph` that of one slice. It is the only one unless the items along the first axis
// never meet, and slicing pays.
Slices cut_into_slices(plugin::Subgraph& subgraph, int threads);

}  // namespace stepdown::onednn
