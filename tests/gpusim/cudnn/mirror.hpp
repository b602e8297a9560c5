// With "real_heuristics", the parts beside this library are NVIDIA's own. Each descriptor then has
// a twin in the real cuDNN, which checks it, chooses the engines and makes the plans, for a GPU
// that it is only told about. Running a plan stays simulated.
#pragma once

#include "tests/gpusim/cudnn/descriptor.hpp"

namespace gpusim::mirror {

void create(Descriptor& descriptor);
void destroy(const Descriptor& descriptor);
void set(const Descriptor& descriptor, Name name, cudnnBackendAttributeType_t element,
         std::int64_t count, const void* values);
void finalize(const Descriptor& descriptor);
std::int64_t get(const Descriptor& descriptor, Name name, cudnnBackendAttributeType_t element,
                 std::int64_t most, void* values);

}  // namespace gpusim::mirror
