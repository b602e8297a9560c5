#include "tests/gpusim/driver/traffic.hpp"

void gpusim::measure_traffic(const std::function<void()>& kernel) { kernel(); }
