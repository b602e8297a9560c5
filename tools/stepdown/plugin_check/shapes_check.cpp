// What a session asks when its inputs change size: new programs with the same ids and the same
// weights, while the old ones stay in use.

#include <fmt/format.h>

#include <deque>

#include "tools/common/amounts.hpp"
#include "tools/stepdown/plugin_check/harness.hpp"
#include "tools/stepdown/plugin_check/sample_builder.hpp"

namespace stepdown::tools::check {
namespace {

// Programs that live side by side, as those of a session's plans do.
class LivePrograms {
 public:
  explicit LivePrograms(Harness& harness) : harness_(harness) {}

  [[nodiscard]] std::size_t compiled() const { return compiled_; }

  // Runs it, and then all the earlier ones again.
  void add(Sample sample) {
    harness_.set_context(fmt::format("compiled beside {} for other sizes or weights",
                                     counted(live_.size(), "program")));
    std::optional<SampleRun> program = harness_.compile(sample);
    if (!program) return;
    sample.compute_expected();
    harness_.run(*program, sample);
    rerun("run again, after a program for other sizes or weights was compiled");
    live_.push_back({std::move(sample), std::move(*program)});
    ++compiled_;
  }

  void drop_all_from_oldest() {
    while (!live_.empty()) {
      live_.pop_front();
      rerun("run again, after a program for other sizes or weights was destroyed");
    }
  }

 private:
  struct Live {
    Sample sample;
    SampleRun program;
  };

  void rerun(const std::string& context) {
    harness_.set_context(context);
    for (const Live& each : live_) {
      harness_.describe(each.sample);
      harness_.run(each.program, each.sample);
    }
  }

  Harness& harness_;
  std::deque<Live> live_;
  std::size_t compiled_ = 0;
};

}  // namespace

std::string check_shapes(const Subject& subject) {
  Harness harness(subject);
  LivePrograms programs(harness);
  const auto try_together = [&](const std::function<void()>& add_all) {
    subject.cases.next([&] {
      add_all();
      programs.drop_all_from_oldest();
    });
  };

  for (const Layer& layer : common_layers()) {
    try_together([&] {
      for (const Size size : {4, 1, 67, 5, 33}) programs.add(layer.sample(size));
    });
  }
  // The layers of one model look alike, but for their weights.
  for (const Layer& layer : common_layers()) {
    try_together([&] {
      for (const unsigned weight_seed : {1, 2}) programs.add(layer.sample(4, weight_seed));
    });
  }
  // One weight may serve layers of different kinds.
  try_together([&] {
    for (const Layer& layer : common_layers()) programs.add(layer.sample(4));
  });
  harness.set_context("");
  for (const Claim& claim : harness.claims()) {
    try_together([&] {
      for (const unsigned form : {claim.form, 5U, 12U})
        programs.add(core::make_unsolved_sample(claim.op, claim.type, form));
    });
  }
  return counted(programs.compiled(), "program") + ", resized while others lived";
}

}  // namespace stepdown::tools::check
