// Here each thread has its own setting.

#include <omp.h>

#include "plugins/onednn/openmp.hpp"

namespace stepdown::onednn {

SingleThreaded::SingleThreaded() : hosts_threads_(omp_get_max_threads()) { omp_set_num_threads(1); }

SingleThreaded::~SingleThreaded() { omp_set_num_threads(hosts_threads_); }

}  // namespace stepdown::onednn
