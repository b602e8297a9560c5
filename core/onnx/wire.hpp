// Protobuf fields, read with their wire type checked: protozero only asserts it.
#pragma once

#include <protozero/pbf_reader.hpp>

#include <string>
#include <vector>

#include "core/base/limits.hpp"

namespace stepdown::core::onnx {

using Bytes = protozero::data_view;

class Fields {
 public:
  explicit Fields(Bytes message) : reader_(message) {}

  // After each `true`, call one of the functions that read or skip the field.
  bool next() { return reader_.next(); }
  [[nodiscard]] std::uint32_t number() const { return reader_.tag(); }

  void skip() { reader_.skip(); }
  Bytes bytes() { return expect(Wire::length_delimited).get_view(); }
  std::string text() { return bytes().to_string(); }
  std::int64_t integer() { return expect(Wire::varint).get_int64(); }
  float real() { return expect(Wire::fixed32).get_float(); }
  double wide_real() { return expect(Wire::fixed64).get_double(); }

  // Writers may pack a repeated field or not.
  void append_to(std::vector<std::int64_t>& values) {
    if (!is_packed()) return values.push_back(integer());
    const auto packed = reader_.get_packed_int64();
    check_count(values.size() + packed.size(), kMaxListLength, "numbers in one list");
    values.insert(values.end(), packed.begin(), packed.end());
  }
  void append_to(std::vector<float>& values) {
    if (!is_packed()) return values.push_back(real());
    for (const float value : reader_.get_packed_float()) values.push_back(value);
  }
  void append_to(std::vector<double>& values) {
    if (!is_packed()) return values.push_back(expect(Wire::fixed64).get_double());
    for (const double value : reader_.get_packed_double()) values.push_back(value);
  }

 private:
  using Wire = protozero::pbf_wire_type;

  [[nodiscard]] bool is_packed() const { return reader_.wire_type() == Wire::length_delimited; }

  protozero::pbf_reader& expect(Wire wire) {
    if (reader_.wire_type() != wire) throw protozero::unknown_pbf_wire_type_exception();
    return reader_;
  }

  protozero::pbf_reader reader_;
};

}  // namespace stepdown::core::onnx
