// Sessions with different numbers of threads run one model at once, and must all agree with the
// reference backend. Arguments: the model, whose input is 4x16x32x32.

#include <cmath>
#include <future>
#include <iostream>

#include <stepdown/stepdown.hpp>

namespace {

std::vector<float> answer(const stepdown::Session& session) {
  std::vector<float> x(std::size_t{4} * 16 * 32 * 32);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i % 23) / 23;
  const auto outputs = session.run({stepdown::TensorView::of("x", {4, 16, 32, 32}, x)});
  const auto values = outputs[0].values<float>();
  return {values.begin(), values.end()};
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::vector<float> wanted = answer(stepdown::Session(argv[1], {{"backends", "reference"}}));
  const auto wrong_with = [&](int threads, const char* isolate) {
    const stepdown::Session session(argv[1], {{"backends", "onednn"},
                                              {"strict", "on"},
                                              {"isolate", isolate},
                                              {"threads", std::to_string(threads)}});
    int wrong = 0;
    for (int run = 0; run < 30; ++run) {
      const std::vector<float> got = answer(session);
      for (std::size_t i = 0; i < got.size(); ++i) wrong += !(std::abs(got[i] - wanted[i]) < 1e-3);
    }
    return wrong;
  };
  std::vector<std::future<int>> results;
  for (const int threads : {1, 2, 3}) {
    for (const char* isolate : {"off", "on"})
      results.push_back(std::async(std::launch::async, wrong_with, threads, isolate));
  }
  int wrong = 0;
  for (auto& each : results) wrong += each.get();
  std::cout << wrong << " wrong\n";
  return wrong == 0 ? 0 : 1;
}
