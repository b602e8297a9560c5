// For tests on the toy plugin, which has its own memory and a deferred queue, and counts its calls.
#pragma once

#include "core/os/library.hpp"
#include "tests/plugins/fakes/toy.hpp"
#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {

class ToyDevice : public testing::Test {
 protected:
  ~ToyDevice() override {
    EXPECT_EQ(counters.live_allocations, 0);
    EXPECT_EQ(counters.live_queues, 0);
    EXPECT_EQ(counters.live_programs, 0);
  }

  [[nodiscard]] Options chain(const std::string& backends, const std::string& options = "") const {
    Options made{
        {"plugin_path", folder.path()}, {"backends", backends}, {"backend_options", options}};
    made.on_message({});
    return made;
  }

  // x times [[1, 2], [3, 4]].
  static std::string product(ModelWriter& model, const std::string& x) {
    return model.node("MatMul", {x, model.weight(floats({2, 2}, {1, 2, 3, 4}))});
  }

  // For x = [1, -1]: [-2, -2], then `between`, then the product again.
  static ModelWriter sandwich(const std::string& between) {
    ModelWriter model;
    model.output(product(model, model.node(between, {product(model, model.input("x", {-1, 2}))})));
    return model;
  }

  TemporaryFolder folder;
  ToyCounters& counters = *reinterpret_cast<ToyCounters* (*)()>(
      core::os::load_symbol(folder.add_plugin("toy", "toy"), "stepdown_toy_counters"))();
  Feeds feeds{{"x", floats({1, 2}, {1, -1})}};
};

}  // namespace stepdown::test
