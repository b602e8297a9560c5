// A JPEG is a row of markers, each the byte 0xff and a code. Most begin a segment, which has a
// length that counts itself. A scan's segment is followed by its coded pixels, in which 0xff 0x00
// is no marker. If there is a restart interval, a marker also comes after every so many units of
// them.

#include "tools/stepdown/formats/jpeg_scans.hpp"

#include <algorithm>
#include <cstdint>
#include <map>

#include "tools/stepdown/formats/files.hpp"

namespace stepdown::tools {
namespace {

// Big-endian. What lies beyond the end is left out.
std::int64_t jpeg_field(std::string_view data, std::size_t offset, std::size_t bytes) {
  return static_cast<std::int64_t>(big_endian(data.substr(std::min(offset, data.size()), bytes)));
}

std::int64_t parts_to_cover(std::int64_t whole, std::int64_t part) {
  return (whole + part - 1) / part;
}

class JpegFrame {
 public:
  void read_header(std::string_view segment) {
    height_ = jpeg_field(segment, 1, 2);
    width_ = jpeg_field(segment, 3, 2);
    for (std::int64_t i = 0; i < jpeg_field(segment, 5, 1); ++i) {
      const std::int64_t id = jpeg_field(segment, 6 + 3 * i, 1);
      const std::int64_t factors = jpeg_field(segment, 7 + 3 * i, 1);
      const Sampling sampling{factors / 16, factors % 16};
      channels_[id].sampling = sampling;
      finest_ = {std::max(finest_.across, sampling.across), std::max(finest_.down, sampling.down)};
    }
  }

  // Returns the scan's units: blocks of 8x8 samples of its one channel, or else groups of the
  // blocks of all its channels that cover the same pixels.
  std::int64_t read_scan(std::string_view segment) {
    constexpr std::int64_t kBlockSide = 8;
    const std::int64_t count = jpeg_field(segment, 0, 1);
    Sampling sampling;
    for (std::int64_t i = 0; i < count; ++i) {
      Channel& channel = channels_[jpeg_field(segment, 1 + 2 * i, 1)];
      channel.has_scan = true;
      if (count == 1) sampling = channel.sampling;
    }
    return parts_to_cover(width_ * sampling.across, kBlockSide * finest_.across) *
           parts_to_cover(height_ * sampling.down, kBlockSide * finest_.down);
  }

  [[nodiscard]] bool has_all_channels() const {
    return std::ranges::all_of(channels_, [](const auto& each) { return each.second.has_scan; });
  }

 private:
  struct Sampling {
    std::int64_t across = 1;
    std::int64_t down = 1;
  };
  struct Channel {
    Sampling sampling;
    bool has_scan = false;
  };

  std::int64_t width_ = 0;
  std::int64_t height_ = 0;
  Sampling finest_;
  std::map<std::int64_t, Channel> channels_;
};

}  // namespace

bool is_jpeg_incomplete(std::string_view contents) {
  constexpr std::int64_t kFirstFrame = 0xc0;  // Baseline, extended and progressive.
  constexpr std::int64_t kLastFrame = 0xc2;
  constexpr std::int64_t kFirstRestart = 0xd0;
  constexpr std::int64_t kLastRestart = 0xd7;
  constexpr std::int64_t kEndOfImage = 0xd9;
  constexpr std::int64_t kScan = 0xda;
  constexpr std::int64_t kRestartInterval = 0xdd;
  constexpr std::int64_t kPadding = 0xff;

  JpegFrame frame;
  std::int64_t interval = 0;
  std::int64_t restarts_to_come = 0;
  for (std::size_t at = contents.find('\xff', 2); at != std::string_view::npos;
       at = contents.find('\xff', at + 1)) {
    const std::int64_t code = jpeg_field(contents, at + 1, 1);
    if (code == 0 || code == kPadding) continue;
    if (code >= kFirstRestart && code <= kLastRestart) {
      --restarts_to_come;
      continue;
    }
    if (code == kEndOfImage || restarts_to_come > 0) break;

    const std::string_view segment = contents.substr(std::min(at + 4, contents.size()));
    if (code >= kFirstFrame && code <= kLastFrame) frame.read_header(segment);
    if (code == kRestartInterval) interval = jpeg_field(segment, 0, 2);
    if (code == kScan) {
      const std::int64_t units = frame.read_scan(segment);
      restarts_to_come = interval > 0 ? parts_to_cover(units, interval) - 1 : 0;
    }
    at += 1 + jpeg_field(contents, at + 2, 2);  // The segment's last byte.
  }
  return restarts_to_come > 0 || !frame.has_all_channels();
}

}  // namespace stepdown::tools
