#include "core/self_test/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace stepdown::core {
namespace {

constexpr double kHalfTolerance = 2e-2;

std::optional<Reason> compare_integers(const Tensor& result, const Tensor& expected) {
  const std::vector<std::int64_t> got = result.integers();
  const std::vector<std::int64_t> wanted = expected.integers();
  const auto [wrong, right] = std::ranges::mismatch(got, wanted);
  if (wrong == got.end()) return std::nullopt;
  return wrong_result("The result is wrong.",
                      fmt::format("{} at element {}", *wrong, wrong - got.begin()),
                      std::to_string(*right));
}

bool is_acceptable(double got, double wanted, double allowed, Tolerance::Nans nans) {
  if (std::isnan(wanted)) return std::isnan(got) || nans == Tolerance::kAnyForNan;
  if (std::isnan(got)) return nans == Tolerance::kNansMaySpread;
  return got == wanted || std::fabs(got - wanted) <= allowed;
}

double finite_size(double value) { return std::isfinite(value) ? std::fabs(value) : 0; }

std::optional<Reason> compare_reals(const Tensor& result, const Tensor& expected,
                                    const Tolerance& tolerance) {
  const std::vector<double> got = result.reals();
  const std::vector<double> wanted = expected.reals();
  const bool is_short = type_info(expected.type().type).bytes == 2;
  const double relative = is_short ? kHalfTolerance : tolerance.relative;
  double common_scale = tolerance.least_scale;
  if (tolerance.scale == Tolerance::kLargestResult) {
    for (const double value : wanted) common_scale = std::max(common_scale, finite_size(value));
  }
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double allowed = relative * std::max(common_scale, finite_size(wanted[i]));
    if (is_acceptable(got[i], wanted[i], allowed, tolerance.nans)) continue;
    std::string required = fmt::format("{:.8g}", wanted[i]);
    if (std::isfinite(wanted[i])) required += fmt::format(", give or take {:.2g}", allowed);
    return wrong_result("The result is wrong.", fmt::format("{:.8g} at element {}", got[i], i),
                        std::move(required));
  }
  return std::nullopt;
}

}  // namespace

Reason wrong_result(std::string message, std::string found, std::string required) {
  return {"selftest.wrong_result", std::move(message), std::move(found), std::move(required),
          "Update the plugin, its libraries and its driver. If it stays wrong, test the hardware, "
          "and report this to the plugin's authors."};
}

std::optional<Reason> compare(const Tensor& result, const Tensor& expected,
                              const Tolerance& tolerance) {
  return is_float(expected.type().type) ? compare_reals(result, expected, tolerance)
                                        : compare_integers(result, expected);
}

}  // namespace stepdown::core
