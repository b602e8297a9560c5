// For tests that build small models at random, and hold a CPU plugin's kernels to `reference`.
#pragma once

#include <cmath>
#include <random>

#include "tests/plugins/cpu/backends.hpp"
#include "tests/support/random_models.hpp"

namespace stepdown::test {

class KernelTest : public CpuBackendTest {
 protected:
  int one_of(std::initializer_list<int> choices) {
    return choices.begin()[random() % choices.size()];
  }

  std::string input(const Shape& shape) {
    feeds.emplace_back("x" + std::to_string(feeds.size()),
                       noise(shape, static_cast<unsigned>(random())));
    return model.input(feeds.back().first, shape);
  }
  std::string weight(const Shape& shape) {
    return model.weight(noise(shape, static_cast<unsigned>(random())));
  }

  std::string activation(const std::string& x) {
    const std::array ops{"Identity", "Relu", "LeakyRelu", "Gelu", "HardSwish", "Swish", "Sigmoid"};
    return model.node(ops.at(random() % ops.size()), {x});
  }

  std::string conv(const std::string& x, const Shape& w,
                   const std::vector<NodeAttribute>& attributes = {}) {
    std::vector<double> values = noise(w, static_cast<unsigned>(random())).reals();
    for (double& value : values) value /= std::sqrt(element_count(w) / w[0]);
    std::vector<std::string> inputs{x, model.weight(floats(w, values))};
    if (one_of({0, 1}) == 1) inputs.push_back(weight({w[0]}));
    return model.node("Conv", inputs, attributes);
  }

  // Checks the answer on 1 to 3 threads, starts a new model, and returns the kernels that ran.
  std::map<std::string, int> check(const std::string& result) {
    const RandomModel made{std::exchange(model.output(result), ModelWriter(24)).bytes(),
                           std::exchange(feeds, {}), ""};
    expect_like_reference(made, options().set("threads", std::to_string(one_of({1, 2, 3}))));
    return kernels_of(made.bytes, made.feeds);
  }

  std::map<std::string, int> kernels_of(const std::string& bytes, const Feeds& given) {
    const Session session = open(bytes, options().set("threads", "1"));
    session.start_trace();
    run(session, given);
    std::map<std::string, int> counts;
    const Json trace = Json::parse(session.stop_trace());
    for (const Json& event : trace["traceEvents"]) {
      if (event["cat"] == "kernel") ++counts[event["args"]["kernel"]];
    }
    return counts;
  }

  std::mt19937 random{1};
  ModelWriter model{24};
  Feeds feeds;
};

}  // namespace stepdown::test
