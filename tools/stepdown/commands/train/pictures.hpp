// Examples that are pictures in a folder. Only their names stay in memory.
#pragma once

#include "tools/stepdown/commands/train/class_folders.hpp"
#include "tools/stepdown/commands/train/examples.hpp"

namespace stepdown::tools {

// How files become a model's input.
struct PictureDecoding {
  Port port;
  Normalisation normalisation;
  PictureSize size;  // For the port's free sizes. If there is none, it is the first picture's.
  int threads = 1;
};

// How a class becomes a target.
struct TargetCoding {
  Shape shape{};  // Of one example's target.
  // Floats that are 1 for the class and 0 for the others, in place of its number. A single one is
  // for class 1.
  bool is_one_hot = false;
};

class PictureExamples : public Examples {
 public:
  // Looks at the ends of each file, and drops those that are plainly bad. Throws if none is good.
  PictureExamples(FolderListing listing, PictureDecoding decoding, BadFiles& bad_files);

  [[nodiscard]] std::int64_t count() const override { return std::ssize(listing_.files); }
  [[nodiscard]] bool has_targets() const override { return !listing_.classes.empty(); }
  // Of the files' names, classes, sizes and ends.
  [[nodiscard]] std::uint64_t hash() const override { return hash_; }
  [[nodiscard]] Batch batch(std::span<const std::int64_t> numbers) const override;
  [[nodiscard]] std::string folder() const override { return listing_.folder; }
  [[nodiscard]] std::string file_of(std::int64_t number) const override {
    return listing_.files[number].name;
  }

  [[nodiscard]] const FolderListing& listing() const { return listing_; }
  // With the size settled.
  [[nodiscard]] const PictureDecoding& decoding() const { return decoding_; }
  // A batch of one picture, so many times.
  [[nodiscard]] Inputs sample(std::int64_t copies) const;
  void set_target_coding(TargetCoding coding) { coding_ = std::move(coding); }

 private:
  void check_files(BadFiles& bad_files);
  void decode_first(BadFiles& bad_files);
  [[nodiscard]] Tensor decoded(const std::string& path) const;
  [[nodiscard]] Tensor targets_of(const Shape& numbers) const;

  FolderListing listing_;
  PictureDecoding decoding_;
  TargetCoding coding_;
  std::uint64_t hash_ = 0;
  Tensor first_picture_;
};

}  // namespace stepdown::tools
