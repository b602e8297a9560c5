// A backend is used only for what it has computed rightly on this machine.
#pragma once

#include "core/plugin/device.hpp"
#include "core/self_test/samples.hpp"

namespace stepdown::core {

// Every element type, in the order of testing. float32 is first, since a device that fails in it is
// refused. The 16-bit floats are last, since they fail most often, and a hang ends the probe.
std::vector<Type> types_to_test();

// Runs samples through the device's compile, prepare and run, and compares the results with
// `reference`'s at the precision that the device declares. A failure is thrown as Error.
class SelfTest {
 public:
  // `step` hears what is about to be tried.
  SelfTest(const Device& device, std::function<void(const std::string&)> step)
      : device_(device), step_(std::move(step)) {}

  // Tries each op that the device takes in this type, and then the large samples. Returns whether
  // it took any.
  bool run(Type type);

  // For a tier that the plugin offers: tries these ops alone, and then a small network several
  // times over. Returns whether it took any of that.
  bool run_tier(Type type, std::span<const Op> ops);

  // Throws `selftest.nothing_claimed` unless the device has taken something.
  void require_a_pass() const;

 private:
  void try_ops(Type type, std::span<const Op> ops);
  void try_op(Op op, Type type);
  void try_large_samples(Type type, std::span<const Op> ops);
  void try_network(Type type);
  bool takes(const Graph& graph);
  // They have one graph. Returns false if the device declines it after all. Throws Failure for an
  // error of the plugin's.
  bool try_samples(std::span<const Sample> samples, const std::string& what, double tolerance);
  [[noreturn]] void fail(const std::string& what, const Reason& said) const;

  const Device& device_;
  std::function<void(const std::string&)> step_;
  int passed_ = 0;
  std::string latest_refusal_;
};

}  // namespace stepdown::core
