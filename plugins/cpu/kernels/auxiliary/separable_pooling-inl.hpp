// Pooling first down the rows and then along them, so that a window costs its height plus its width
// and not their product. A row is taken as plain floats, so few channels waste no lanes.
#if defined(STEPDOWN_CPU_SEPARABLE_POOLING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_SEPARABLE_POOLING_INL
#undef STEPDOWN_CPU_SEPARABLE_POOLING_INL
#else
#define STEPDOWN_CPU_SEPARABLE_POOLING_INL
#endif

#include "plugins/cpu/kernels/auxiliary/folds-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// Of the positions from `start` on that are a dilation apart: the first inside the image, and how
// many are.
struct TapRun {
  HWY_INLINE TapRun(Size start, Size extent, Size dilation, Size image_size) : first(start) {
    const Size end = std::min(start + extent, image_size);
    if (dilation == 1) {  // It spares two divisions.
      first = std::max<Size>(start, 0);
      count = end - first;
    } else {
      if (start < 0) first += round_up(-start, dilation);
      count = ceil_div(end - first, dilation);
    }
  }

  Size first;
  Size count;
};

// For each float of a row of the result, the taps along that row which an average divides by.
inline void count_taps_along_row(const SeparablePooling& how, float* counts) {
  const Window2d& window = how.window;
  for (Size pixel = 0; pixel < how.out_width; ++pixel) {
    const Size start = pixel * window.stride_x - window.pad_left;
    const TapRun taps(start, window.extent_x(), window.dilation_x, how.width);
    const Size count = how.kind == PoolKind::kAverageWithPads ? window.width : taps.count;
    std::fill_n(counts + pixel * how.channels, how.channels, static_cast<float>(count));
  }
}

HWY_INLINE void divide_by_taps(float* sums, Size count, const float* along_row, Size down) {
  const Vector rows = splat(static_cast<float>(down));
  Size i = 0;
  for (; i + kLanes <= count; i += kLanes)
    store(load(sums + i) / (load(along_row + i) * rows), sums + i);
  for (; i < count; ++i) sums[i] /= along_row[i] * static_cast<float>(down);
}

// `spare` has room for a padded row.
template <Fold How>
HWY_INLINE void pool_along_row(const SeparablePooling& how, const float* padded, float* spare,
                               float* out) {
  const Size channels = how.channels;
  const Size tap_step = how.window.dilation_x * channels;
  const Size pixel_step = how.window.stride_x * channels;
  const auto fold_from = [&](const float* first, Size columns, float* to) HWY_ATTR {
    fold_rows_inline<How, float>({first, first + tap_step, how.window.width - 1, tap_step, columns},
                                 to);
  };

  if (how.window.stride_x == 1) return fold_from(padded, how.out_width * channels, out);
  if (pixel_step > 2 * kLanes || channels >= kLanes) {
    for (Size pixel = 0; pixel < how.out_width; ++pixel)
      fold_from(padded + pixel * pixel_step, channels, out + pixel * channels);
    return;
  }
  // A vector spans several windows. So all positions are pooled, and then most are dropped.
  fold_from(padded, (how.out_width - 1) * pixel_step + channels, spare);
  for (Size channel = 0; channel < channels; ++channel) {
    for (Size pixel = 0; pixel < how.out_width; ++pixel)
      out[pixel * channels + channel] = spare[pixel * pixel_step + channel];
  }
}

template <Fold How>
void pool_rows_separably(const SeparablePooling& given, Range rows, float* workspace) {
  const SeparablePooling how = given;  // A copy, which no store can change.
  const Window2d& window = how.window;
  const Size in_floats = how.width * how.channels;
  const Size out_floats = how.out_width * how.channels;
  float* padded = workspace;
  float* spare = padded + how.padded_floats();
  float* counts = spare + how.padded_floats();
  std::fill_n(padded, how.padded_floats(), How == Fold::kMax ? -INFINITY : 0.0F);
  if (How == Fold::kSum) count_taps_along_row(how, counts);

  const float* image = how.x + rows.begin / how.out_height * how.height * in_floats;
  Size out_row = rows.begin % how.out_height;
  for (Size row = rows.begin; row < rows.end; ++row) {
    const Size start = out_row * window.stride_y - window.pad_top;
    const TapRun taps(start, window.extent_y(), window.dilation_y, how.height);
    const float* first = image + taps.first * in_floats;
    const Size tap_step = taps.count > 1 ? window.dilation_y * in_floats : 0;
    fold_rows_inline<How, float>({first, first + tap_step, taps.count - 1, tap_step, in_floats},
                                 padded + window.pad_left * how.channels);

    float* out = how.y + row * out_floats;
    pool_along_row<How>(how, padded, spare, out);
    const Size down = how.kind == PoolKind::kAverageWithPads ? window.height : taps.count;
    if (How == Fold::kSum) divide_by_taps(out, out_floats, counts, down);

    if (++out_row < how.out_height) continue;
    out_row = 0;
    image += how.height * in_floats;
  }
}

inline void pool_separably(const SeparablePooling& how, Range rows, float* workspace) {
  if (how.kind == PoolKind::kMax) return pool_rows_separably<Fold::kMax>(how, rows, workspace);
  pool_rows_separably<Fold::kSum>(how, rows, workspace);
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
