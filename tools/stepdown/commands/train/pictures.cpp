#include "tools/stepdown/commands/train/pictures.hpp"

#include <fmt/format.h>

#include <atomic>
#include <future>

#include "core/graph/constant.hpp"
#include "tools/stepdown/commands/progress.hpp"
#include "tools/stepdown/formats/picture.hpp"

namespace stepdown::tools {
namespace {

// Calls `work` with each index below `count`. A thread that can't be started leaves its share to
// the others.
void in_parallel(std::size_t count, int threads, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  const auto take_turns = [&] {
    for (std::size_t index = next++; index < count; index = next++) work(index);
  };
  std::vector<std::future<void>> helpers;
  for (std::size_t i = 1; i < std::min<std::size_t>(threads, count); ++i)
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, take_turns));
  take_turns();
  for (std::future<void>& helper : helpers) helper.get();
}

void require_picture(std::string_view start) {
  if (is_picture(start)) return;
  fail_file(start.empty() ? "It is empty." : "It is no PNG or JPEG.",
            start.empty() ? "an empty file" : "another kind of file", "PNG or JPEG");
}

// Throws for a file that is no picture, or is cut off. To read or decode every file whole would
// take as long as an epoch, so damage in the middle of one shows only when its batch is decoded.
std::uint64_t picture_fingerprint(const std::string& path) {
  constexpr std::size_t kEndBytes = 4096;
  const FileEnds ends = read_ends(path, kEndBytes);
  require_picture(ends.start);
  if (!has_end_marker(ends.start, ends.end)) check_picture(read_file(path));
  const std::string both = ends.start + ends.end;
  return core::hash_bytes(both.data(), both.size(), ends.size);
}

}  // namespace

PictureExamples::PictureExamples(FolderListing listing, PictureDecoding decoding,
                                 BadFiles& bad_files)
    : listing_(std::move(listing)), decoding_(std::move(decoding)) {
  check_files(bad_files);
  decode_first(bad_files);
}

void PictureExamples::check_files(BadFiles& bad_files) {
  constexpr std::size_t kFilesAtOnce = 256;
  const std::vector<ListedFile> listed = std::exchange(listing_.files, {});
  ProgressBar bar(listed.size());
  for (std::size_t start = 0; start < listed.size(); start += kFilesAtOnce) {
    if (start > 0) bar.show(start, "checking files");
    const auto files =
        std::span(listed).subspan(start, std::min(kFilesAtOnce, listed.size() - start));
    std::vector<std::uint64_t> fingerprints(files.size());
    std::vector<std::optional<BadFile>> failures(files.size());
    in_parallel(files.size(), decoding_.threads, [&](std::size_t i) {
      const std::string path = listing_.path_of(files[i]);
      failures[i] = try_reading(path, [&] { fingerprints[i] = picture_fingerprint(path); });
    });
    for (std::size_t i = 0; i < files.size(); ++i) {
      if (const std::optional<BadFile>& failure = failures[i]) {
        bad_files.add(*failure);
        continue;
      }
      listing_.files.push_back(files[i]);
      const std::string entry =
          fmt::format("{} {} {}", files[i].name, files[i].label, fingerprints[i]);
      hash_ = core::hash_bytes(entry.data(), entry.size(), hash_);
    }
  }
}

// That shows whether the pictures fit the model at all, and settles their size.
void PictureExamples::decode_first(BadFiles& bad_files) {
  const Port& port = decoding_.port;
  for (const ListedFile& file : listing_.files) {
    const std::string path = listing_.path_of(file);
    if (const auto failure = try_reading(path, [&] { first_picture_ = decoded(path); })) {
      bad_files.add(*failure);
      continue;
    }

    const Shape& shape = first_picture_.type().shape;
    if (shape[0] != 1) {
      throw Error({.code = "input.shape",
                   .message = fmt::format("Input '{}' takes one picture, and no batch.", port.name),
                   .found = shape_text(shape),
                   .required = "a first axis that counts the pictures",
                   .remedy = "Export the model with such an axis."});
    }
    if (decoding_.size == PictureSize() && has_free_size(port)) {
      decoding_.size = size_of_picture(first_picture_, port);
      note(
          fmt::format("'{}' takes any size, so all pictures get the first one's, {}x{}. --size "
                      "chooses another.",
                      port.name, decoding_.size.width, decoding_.size.height));
    }
    return;
  }
  fail_no_pictures(listing_.folder, "no good file in a class's folder");
}

Tensor PictureExamples::decoded(const std::string& path) const {
  const std::string contents = read_file(path);
  require_picture(contents);
  return parse_picture(contents, decoding_.port, decoding_.normalisation, decoding_.size);
}

Tensor PictureExamples::targets_of(const Shape& numbers) const {
  const std::int64_t width = element_count(coding_.shape);
  Shape values;
  for (const std::int64_t number : numbers) {
    const std::int64_t label = listing_.files[number].label;
    if (width == 1) {
      values.push_back(label);
      continue;
    }
    for (std::int64_t each = 0; each < width; ++each) values.push_back(each == label ? 1 : 0);
  }
  core::TensorType type{coding_.is_one_hot ? STEPDOWN_FLOAT32 : STEPDOWN_INT64, coding_.shape};
  type.shape.insert(type.shape.begin(), std::ssize(numbers));
  return Tensor::of(type, values);
}

Batch PictureExamples::batch(std::span<const std::int64_t> numbers) const {
  std::vector<Tensor> pictures(numbers.size());
  std::vector<std::optional<BadFile>> failures(numbers.size());
  in_parallel(numbers.size(), decoding_.threads, [&](std::size_t i) {
    const std::string path = listing_.path_of(listing_.files[numbers[i]]);
    failures[i] = try_reading(path, [&] { pictures[i] = decoded(path); });
  });

  Batch made;
  std::vector<Tensor> good;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (const std::optional<BadFile>& failure = failures[i]) {
      made.bad_files.push_back(*failure);
    } else {
      made.numbers.push_back(numbers[i]);
      good.push_back(pictures[i]);
    }
  }
  if (good.empty()) return made;
  made.inputs.add(decoding_.port.name, joined_rows(good));
  made.targets = targets_of(made.numbers);
  return made;
}

Inputs PictureExamples::sample(std::int64_t copies) const {
  Inputs inputs;
  inputs.add(decoding_.port.name, joined_rows(std::vector(copies, first_picture_)));
  return inputs;
}

}  // namespace stepdown::tools
