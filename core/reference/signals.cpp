// Fourier transforms and noise.

#include "common/fourier.hpp"
#include "common/squares.hpp"
#include "core/reference/kernel.hpp"

namespace stepdown::core::reference {

void fourier(const Call& call) {
  using Complex = plugin::Complex<double>;
  using Transform = plugin::FourierTransform;
  const std::int64_t length = call.inputs[0].shape()[1];
  const std::int64_t parts = call.inputs[0].shape()[2];
  const std::int64_t kept = call.type.shape[1];
  const bool is_inverse = call.attributes.integer(STEPDOWN_ATTR_INVERSE) != 0;
  const Reader<double> x(call.inputs[0]);
  const Writer<double> y(call);

  const Transform transform(length);
  std::vector<Complex> terms(Transform::padded_length(length));
  std::vector<Complex> spare(terms.size());
  for (std::int64_t row = 0; row < call.type.shape[0]; ++row) {
    for (std::int64_t k = 0; k < length; ++k) {
      const std::int64_t at = (row * length + k) * parts;
      const Complex term{x[at], parts == 2 ? x[at + 1] : 0};
      terms[k] = is_inverse ? term.swapped() : term;
    }
    const Complex* result = transform.run(terms.data(), spare.data());
    for (std::int64_t k = 0; k < kept; ++k) {
      const Complex term = is_inverse ? result[k].swapped() : result[k];
      y.set(2 * (row * kept + k), term.real);
      y.set(2 * (row * kept + k) + 1, term.imaginary);
    }
  }
}

void noise(const Call& call) {
  const std::uint64_t start = Reader<std::uint64_t>(call.inputs[0])[0];
  const Writer<float> y(call);
  for (std::int64_t i = 0, count = call.type.count(); i < count; ++i)
    y.set(i, plugin::squares_noise(start + i));
}

}  // namespace stepdown::core::reference
