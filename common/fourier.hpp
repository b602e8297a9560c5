// The discrete Fourier transform of any length, in time n log n.
//
// A length whose prime factors are small takes one pass for each factor, in Stockham's order, which
// needs no shuffle at the end. Any other goes by Bluestein's identity jk = (j² + k² - (k - j)²) /
// 2, which turns the transform into a convolution with a chirp. That may be padded to a power of
// two, and is done by two transforms of that length.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

namespace stepdown::plugin {

// A part may be a number, or a pack of numbers with which several rows are transformed at once.
template <class Part>
struct Complex {
  Part real;
  Part imaginary;

  friend Complex operator+(const Complex& a, const Complex& b) {
    return {a.real + b.real, a.imaginary + b.imaginary};
  }
  friend Complex operator-(const Complex& a, const Complex& b) {
    return {a.real - b.real, a.imaginary - b.imaginary};
  }
  Complex operator*(const Complex<double>& factor) const {
    return {real * factor.real - imaginary * factor.imaginary,
            real * factor.imaginary + imaginary * factor.real};
  }

  // Swapping the parts before and after a transform changes the sign of its exponent.
  [[nodiscard]] Complex swapped() const { return {imaginary, real}; }
};

// With a negative exponent, unscaled. Many threads may use one at once.
class FourierTransform {
 public:
  using Size = std::int64_t;

  explicit FourierTransform(Size length) : length_(length), padded_(padded_length(length)) {
    roots_.reserve(padded_);
    for (Size k = 0; k < padded_; ++k) {
      const bool is_mirrored = 2 * k > padded_;
      const Complex<double> root = is_mirrored ? roots_[padded_ - k] : unit_root(k, padded_);
      roots_.push_back({root.real, is_mirrored ? -root.imaginary : root.imaginary});
    }
    if (padded_ != length_) prepare_chirp();
  }

  // The elements that `run` needs in each of its two arrays.
  static Size padded_length(Size length) {
    Size rest = length;
    for (Size factor = 2; factor <= kMaxRadix; ++factor) {
      while (rest % factor == 0) rest /= factor;
    }
    if (rest == 1) return length;
    return static_cast<Size>(std::bit_ceil(static_cast<std::uint64_t>(2 * length - 1)));
  }

  // Writes over both arrays, and returns the one that starts with the result.
  template <class Part>
  Complex<Part>* run(Complex<Part>* terms, Complex<Part>* spare) const {
    if (padded_ == length_) return run_passes(terms, spare);

    for (Size k = 0; k < length_; ++k) terms[k] = terms[k] * chirp_[k];
    std::fill(terms + length_, terms + padded_, Complex<Part>{});
    Complex<Part>* spectrum = run_passes(terms, spare);
    for (Size k = 0; k < padded_; ++k) spectrum[k] = (spectrum[k] * chirp_spectrum_[k]).swapped();
    Complex<Part>* result = run_passes(spectrum, spectrum == terms ? spare : terms);
    for (Size k = 0; k < length_; ++k) result[k] = result[k].swapped() * chirp_[k];
    return result;
  }

 private:
  // A pass costs its radix for each element, so Bluestein's way is faster from about here on.
  static constexpr Size kMaxRadix = 31;

  // exp(-2 pi i * numerator / denominator)
  static Complex<double> unit_root(Size numerator, Size denominator) {
    const double turns = static_cast<double>(numerator) / static_cast<double>(denominator);
    const double angle = -2 * std::numbers::pi * turns;
    return {std::cos(angle), std::sin(angle)};
  }

  void prepare_chirp() {
    std::vector<Complex<double>> filter(padded_);
    const double scale = 1 / static_cast<double>(padded_);  // Of the transform back.
    chirp_.reserve(length_);
    Size square = 0;  // Of k, modulo 2 * length.
    for (Size k = 0; k < length_; ++k) {
      chirp_.push_back(unit_root(square, 2 * length_));
      filter[k] = {chirp_[k].real * scale, -chirp_[k].imaginary * scale};
      filter[(padded_ - k) % padded_] = filter[k];
      square = (square + 2 * k + 1) % (2 * length_);
    }
    chirp_spectrum_.resize(padded_);
    if (run_passes(filter.data(), chirp_spectrum_.data()) == filter.data())
      chirp_spectrum_ = std::move(filter);
  }

  // Before each pass, the array holds `count` interleaved sequences that are still to be
  // transformed. The pass splits each into `radix` shorter ones.
  template <class Part>
  Complex<Part>* run_passes(Complex<Part>* from, Complex<Part>* to) const {
    for (Size count = 1; count < padded_;) {
      const Size rest = padded_ / count;
      Size radix = rest % 4 == 0 ? 4 : 2;
      while (rest % radix != 0) ++radix;
      if (radix == 4) {
        split_in_four(from, to, count);
      } else {
        split(from, to, count, radix);
      }
      std::swap(from, to);
      count *= radix;
    }
    return from;
  }

  template <class Part>
  void split_in_four(const Complex<Part>* from, Complex<Part>* to, Size count) const {
    const Size quarter = padded_ / 4;
    for (Size first = 0; first < quarter; first += count) {
      for (Size sequence = 0; sequence < count; ++sequence) {
        const Complex<Part>* x = from + first + sequence;
        const Complex<Part> even_sum = x[0] + x[2 * quarter];
        const Complex<Part> even_difference = x[0] - x[2 * quarter];
        const Complex<Part> odd_sum = x[quarter] + x[3 * quarter];
        // (x[quarter] - x[3 * quarter]) * -i
        const Complex<Part> odd_turned{x[quarter].imaginary - x[3 * quarter].imaginary,
                                       x[3 * quarter].real - x[quarter].real};
        Complex<Part>* y = to + 4 * first + sequence;
        y[0] = even_sum + odd_sum;
        y[count] = (even_difference + odd_turned) * roots_[first];
        y[2 * count] = (even_sum - odd_sum) * roots_[2 * first];
        y[3 * count] = (even_difference - odd_turned) * roots_[3 * first];
      }
    }
  }

  template <class Part>
  void split(const Complex<Part>* from, Complex<Part>* to, Size count, Size radix) const {
    const Size part = padded_ / radix;
    for (Size first = 0; first < part; first += count) {
      for (Size sequence = 0; sequence < count; ++sequence) {
        const Complex<Part>* x = from + first + sequence;
        Complex<Part>* y = to + radix * first + sequence;
        for (Size k = 0; k < radix; ++k) {
          Complex<Part> sum = x[0];
          Size power = 0;  // j * k, modulo the radix.
          for (Size j = 1; j < radix; ++j) {
            power += power + k < radix ? k : k - radix;
            sum = sum + x[j * part] * roots_[power * part];
          }
          y[k * count] = sum * roots_[k * first];
        }
      }
    }
  }

  Size length_;
  Size padded_;
  std::vector<Complex<double>> roots_;  // Of unity, for the padded length.
  std::vector<Complex<double>> chirp_;  // These two are empty unless it is padded.
  std::vector<Complex<double>> chirp_spectrum_;
};

}  // namespace stepdown::plugin
