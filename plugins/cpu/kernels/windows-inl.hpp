// Part of kernels.cpp: windows that slide over an image.

// With a Width and Step that aren't 0, neighbouring pixels share what they load.
template <Size Width, Size Step>
void depthwise_as(const DepthwiseRow& given) {
  const DepthwiseRow row = given;
  const Size width = Width != 0 ? Width : row.window.width;
  const Size step = Width != 0 ? Step : row.window.column_step;
  const Size gap = Width != 0 ? 1 : row.window.dilation_x;
  const Bounds bounds(row.function);
  for (Size pixel = 0; pixel < row.pixels; pixel += kDepthwisePixels) {
    for (Size channel = 0; channel < row.channels; channel += kLanes) {
      const Size left = row.channels - channel;
      Vector sums[kDepthwisePixels];
      const Vector bias = row.bias != nullptr ? load(row.bias + channel, left) : all(0);
#pragma GCC unroll 8
      for (Vector& sum : sums) sum = bias;
      const float* weights = row.weights + channel;
      const float* in = row.in + pixel * step * row.in_pixel + channel;
      for (Size y = 0; y < row.window.height; ++y, in += row.window.dilation_y * row.in_row) {
#pragma GCC unroll 7
        for (Size x = 0; x < width; ++x, weights += row.in_pixel) {
#pragma GCC unroll 8
          for (Size i = 0; i < kDepthwisePixels; ++i)
            sums[i] =
                hn::MulAdd(load(in + (i * step + x * gap) * row.in_pixel), load(weights), sums[i]);
        }
      }
#pragma GCC unroll 8
      for (Size i = 0; i < kDepthwisePixels; ++i) {
        if (pixel + i < row.pixels)
          store(clamp(sums[i], bounds.low, bounds.high),
                row.out + (pixel + i) * row.out_pixel + channel, left);
      }
    }
  }
  for (Size pixel = 0; !bounds.suffice && pixel < row.pixels; ++pixel) {
    apply(row.function, row.out + pixel * row.out_pixel, row.out + pixel * row.out_pixel,
          row.channels);
  }
}

void depthwise(const DepthwiseRow& row) {
  const Size step = row.window.dilation_x == 1 ? row.window.column_step : 0;
  if (row.window.width == 3 && step == 1) return depthwise_as<3, 1>(row);
  if (row.window.width == 3 && step == 2) return depthwise_as<3, 2>(row);
  if (row.window.width == 5 && step == 1) return depthwise_as<5, 1>(row);
  if (row.window.width == 7 && step == 1) return depthwise_as<7, 1>(row);
  depthwise_as<0, 0>(row);
}

// The positions that a window covers inside an image.
struct Taps {
  Taps(Size start, Size count, Size gap, Size size)
      : first(start), end(std::min(start + (count - 1) * gap + 1, size)) {
    while (first < 0) first += gap;
  }

  Size first;
  Size end;
};

void pool(const PoolRow& given) {
  const PoolRow row = given;
  const Window& window = row.window;
  const Taps ys(row.row * window.row_step - window.top, window.height, window.dilation_y,
                row.height);
  for (Size pixel = 0; pixel < row.pixels; ++pixel) {
    const Taps xs(pixel * window.column_step - window.left, window.width, window.dilation_x,
                  row.width);
    for (Size channel = 0; channel < row.channels; channel += kLanes) {
      const Size left = row.channels - channel;
      Vector sum = all(0);
      Vector largest = all(-INFINITY);
      auto numbers = first(kLanes);
      Size taps = 0;
      for (Size y = ys.first; y < ys.end; y += window.dilation_y) {
        for (Size x = xs.first; x < xs.end; x += window.dilation_x, ++taps) {
          const Vector value = load(row.image + (y * row.width + x) * row.channels + channel, left);
          sum += value;
          largest = hn::Max(largest, value);
          numbers = hn::And(numbers, hn::Eq(value, value));
        }
      }
      if (row.kind == PoolRow::kAverageWithPads) taps = window.height * window.width;
      store(row.kind == PoolRow::kMax ? hn::IfThenElse(numbers, largest, sum)
                                      : sum / all(static_cast<float>(taps)),
            row.out + pixel * row.channels + channel, left);
    }
  }
}

void unpool(const PoolRow& given, float* sums) {
  const PoolRow row = given;
  const Window& window = row.window;
  const Taps ys(row.row * window.row_step - window.top, window.height, window.dilation_y,
                row.height);
  for (Size pixel = 0; pixel < row.pixels; ++pixel) {
    const Taps xs(pixel * window.column_step - window.left, window.width, window.dilation_x,
                  row.width);
    for (Size channel = 0; channel < row.channels; channel += kLanes) {
      const Size left = row.channels - channel;
      const auto for_each_tap = [&](const auto& body) HWY_ATTR {
        for (Size y = ys.first; y < ys.end; y += window.dilation_y) {
          for (Size x = xs.first; x < xs.end; x += window.dilation_x)
            body((y * row.width + x) * row.channels + channel);
        }
      };
      Vector largest = all(-INFINITY);
      for_each_tap([&](Size at)
                       HWY_ATTR { largest = hn::Max(largest, load(row.image + at, left)); });
      Vector gradient = load(row.out + pixel * row.channels + channel, left);
      for_each_tap([&](Size at) HWY_ATTR {
        const auto wins = hn::Eq(load(row.image + at, left), largest);
        store(load(sums + at, left) + hn::IfThenElseZero(wins, gradient), sums + at, left);
        gradient = hn::IfThenZeroElse(wins, gradient);
      });
    }
  }
}

// Winograd's transforms of one line, at the points 0, 1, -1, 2, -2 and infinity.
HWY_INLINE void line_in(const Vector (&d)[6], Vector (&t)[6]) {
  const Vector even = hn::NegMulAdd(all(4), d[2], d[4]);
  const Vector odd = hn::NegMulAdd(all(4), d[1], d[3]);
  const Vector far_even = d[4] - d[2];
  const Vector far_odd = d[3] - d[1];
  t[0] = hn::MulAdd(all(4), d[0] - d[2], far_even);
  t[1] = even + odd;
  t[2] = even - odd;
  t[3] = hn::MulAdd(all(2), far_odd, far_even);
  t[4] = hn::NegMulAdd(all(2), far_odd, far_even);
  t[5] = hn::NegMulAdd(all(4), far_odd, d[5] - d[3]);
}

HWY_INLINE void line_out(const Vector (&m)[6], Vector (&y)[4]) {
  const Vector near_sum = m[1] + m[2];
  const Vector near_gap = m[1] - m[2];
  const Vector far_sum = m[3] + m[4];
  const Vector far_gap = m[3] - m[4];
  y[0] = m[0] + near_sum + far_sum;
  y[1] = hn::MulAdd(all(2), far_gap, near_gap);
  y[2] = hn::MulAdd(all(4), far_sum, near_sum);
  y[3] = hn::MulAdd(all(8), far_gap, near_gap + m[5]);
}

void tile_in(const Tile& given, const float* image) {
  const Tile tile = given;
  for (Size channel = 0; channel < tile.channels; channel += kLanes) {
    Vector rows[6][6];
    for (Size y = 0; y < 6; ++y) {
      const bool inside = tile.row + y >= 0 && tile.row + y < tile.height;
      Vector line[6];
      for (Size x = 0; x < 6; ++x) {
        const Size column = tile.column + x;
        line[x] =
            inside && column >= 0 && column < tile.width
                ? load(image + ((tile.row + y) * tile.width + column) * tile.channels + channel)
                : all(0);
      }
      line_in(line, rows[y]);
    }
    for (Size x = 0; x < 6; ++x) {
      Vector line[6];
      line_in({rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]}, line);
      for (Size y = 0; y < 6; ++y)
        store(line[y], tile.transformed + (y * 6 + x) * tile.stride + channel);
    }
  }
}

void tile_out(const Tile& given, float* image, const float* bias, const float* residual,
              const Function& function) {
  const Tile tile = given;
  const Bounds bounds(function);
  const Size height = std::min<Size>(4, tile.height - tile.row);
  const Size width = std::min<Size>(4, tile.width - tile.column);
  const Size corner = (tile.row * tile.width + tile.column) * tile.channels;
  for (Size channel = 0; channel < tile.channels; channel += kLanes) {
    Vector columns[6][4];
    for (Size x = 0; x < 6; ++x) {
      Vector line[6];
      for (Size y = 0; y < 6; ++y)
        line[y] = load(tile.transformed + (y * 6 + x) * tile.stride + channel);
      line_out(line, columns[x]);
    }
    const Vector shift = bias != nullptr ? load(bias + channel) : all(0);
    for (Size y = 0; y < height; ++y) {
      Vector line[4];
      line_out({columns[0][y], columns[1][y], columns[2][y], columns[3][y], columns[4][y],
                columns[5][y]},
               line);
      for (Size x = 0; x < 4 && x < width; ++x) {
        const Size at = corner + (y * tile.width + x) * tile.channels + channel;
        const Vector sum = line[x] + shift;
        store(clamp(residual != nullptr ? sum + load(residual + at) : sum, bounds.low, bounds.high),
              image + at);
      }
    }
  }
  for (Size y = 0; !bounds.suffice && y < height; ++y) {
    float* start = image + corner + y * tile.width * tile.channels;
    apply(function, start, start, width * tile.channels);
  }
}
