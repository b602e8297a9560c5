// The structs of report.hpp against the JSON and its page in the docs, and json.h under them.

#include <regex>
#include <set>

#include <stepdown/report.hpp>

#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;

using FieldNames = std::set<std::string>;

template <class T>
constexpr bool kHasFields = requires(T value) {
  detail::each_field(value, [](const char*, auto&) {});
};

template <class T>
void collect_field_names(T& value, const std::string& path, FieldNames& names) {
  if constexpr (detail::kIsOptional<T> || detail::kIsVector<T>) {
    typename T::value_type inner{};
    collect_field_names(inner, path, names);
  } else if constexpr (!std::is_same_v<T, Reason> && kHasFields<T>) {
    detail::each_field(value, [&](const char* name, auto& member) {
      names.insert(path + name);
      collect_field_names(member, path + name + ".", names);
    });
  }
}

// As "backends.devices.id", from the first schema after that text of docs/json.md.
FieldNames documented_fields(const std::string& start, const std::string& end) {
  const std::string page = read_file(source_folder() / "docs/json.md");
  const std::size_t first = page.find('{', page.find(start));
  const std::string schema = page.substr(first, page.find(end, first) - first);
  const std::regex token(R"re(: "[^"]*"|"(\w+)"|[{}])re");
  FieldNames names;
  std::vector<std::string> paths;
  std::string latest;
  for (std::sregex_iterator each(schema.begin(), schema.end(), token), last; each != last; ++each) {
    if (each->str() == "{") paths.push_back(paths.empty() ? "" : latest + ".");
    if (each->str() == "}") paths.pop_back();
    if ((*each)[1].matched) names.insert(latest = paths.back() + each->str(1));
  }
  return names;
}

template <class T>
FieldNames typed_fields() {
  T value;
  FieldNames names;
  collect_field_names(value, "", names);
  return names;
}

// Each field that the JSON has is in the struct, with that value.
template <class T>
void expect_same(T& value, const Json& json, const std::string& path) {
  SCOPED_TRACE(path);
  if constexpr (detail::kIsOptional<T>) {
    ASSERT_EQ(value.has_value(), !json.is_null());
    if (value) expect_same(*value, json, path);
  } else if constexpr (detail::kIsVector<T>) {
    ASSERT_EQ(value.size(), json.size());
    for (std::size_t i = 0; i < value.size(); ++i) expect_same(value[i], json[i], path);
  } else if constexpr (kHasFields<T>) {
    Json left = json;
    left.erase("schema");
    detail::each_field(value, [&](const char* name, auto& member) {
      if (left.erase(name) > 0) expect_same(member, json[name], path + "." + name);
    });
    EXPECT_EQ(left, Json::object()) << "These have no member.";
  } else {
    EXPECT_EQ(value, json.is_null() ? T() : json.get<T>());
  }
}

TEST(TypedReports, HaveEveryDocumentedField) {
  FieldNames of_verdicts = typed_fields<Verdicts>();
  of_verdicts.insert({"schema", "report"});  // The second comes only from `rtinfo --model`.
  EXPECT_THAT(of_verdicts, testing::IsSupersetOf(documented_fields("## rtinfo", "```")));
  EXPECT_THAT(documented_fields("## rtinfo", "```"),
              testing::Contains("backends.devices.race.rival"));

  FieldNames of_reports = documented_fields("## REPORT", "```");
  of_reports.insert("training");
  for (const std::string& name : documented_fields("REPORT also has", "`"))
    of_reports.insert("training." + name);
  EXPECT_THAT(typed_fields<Report>(), testing::ContainerEq(of_reports));
}

TEST(TypedReports, HoldAllThatTheLibraryWrites) {
  const TemporaryFolder folder;
  folder.add_plugin("partial", "partial");
  write_file(folder / "libjunk.so", "not a library");
  const Variable variable("STEPDOWN_THREADS", "1");
  Options options{{"plugin_path", folder.path()},
                  {"backends", "junk,partial,simd"},
                  {"workers", "2"},
                  {"rank", "0"}};
  options.on_message({});
  const std::string text = backends(options);
  auto found = detail::parse_json<Verdicts>(text);
  expect_same(found, Json::parse(text), "verdicts");
  EXPECT_EQ(found.installation.variables.at("STEPDOWN_THREADS"), "1");
  EXPECT_EQ(verdicts(options).selected, "partial:0");

  const Session session(demo_file("lenet.onnx"), options);
  session.prepare({{"image", 0, {1, 1, 28, 28}}});
  Report report = report_of(session);
  expect_same(report, Json::parse(session.report()), "report");
  EXPECT_EQ(report.events.at(0).reason.code, "plugin.invalid");
  EXPECT_EQ(report.sharing.value().memory.value().fit, 2);
  EXPECT_THAT(report.copies.places, testing::SizeIs(2));

  const Trainer trainer(demo_file("lenet.onnx"));
  Report of_training = report_of(trainer);
  expect_same(of_training, Json::parse(trainer.report()), "training");
  EXPECT_THAT(of_training.training.value().weights, testing::SizeIs(10));
}

TEST(TypedReports, PassOverFieldsFromLaterAndKeepDefaultsForAbsentOnes) {
  const auto found = detail::parse_json<Verdicts>(R"({"later": [{"a": -1}], "selected": "acme:1",
    "backends": [{"name": "acme", "version": "2.1", "devices": [{"id": "acme:0"},
      {"id": "acme:1", "kind": "NPU", "alignment": 4096, "later": null,
       "max_allocation_bytes": 18446744073709551615}]}]})");
  EXPECT_EQ(found.backends.at(0).version, "2.1");
  EXPECT_EQ(found.backends[0].devices.at(0).alignment, 0);
  ASSERT_EQ(found.selected_device(), &found.backends[0].devices.at(1));
  EXPECT_EQ(found.selected_device()->alignment, 4096);
  EXPECT_EQ(found.selected_device()->max_allocation_bytes, UINT64_MAX);
  EXPECT_THAT(found.why_no_gpu(), IsEmpty());
}

TEST(TypedReports, SayWhyNoGpuOnceForEachCauseAndNotForCpus) {
  const auto found = detail::parse_json<Verdicts>(R"({"selected": "simd:0", "backends": [
    {"name": "cudnn", "needs_driver": true, "reason": {"code": "driver.stub"}},
    {"name": "cublas", "needs_driver": true, "reason": {"code": "driver.stub"}},
    {"name": "acme", "needs_driver": true, "usable": true, "devices": [{"kind": "GPU"}]},
    {"name": "blas", "needs_driver": true, "usable": true, "devices": [{"kind": "CPU"}]},
    {"name": "onednn", "reason": {"code": "library.missing"}},
    {"name": "simd", "usable": true, "devices": [{"id": "simd:0", "kind": "CPU"}]}]})");
  EXPECT_THAT(found.why_no_gpu(),
              ElementsAre(testing::FieldsAre("cudnn", Field(&Reason::code, "driver.stub")),
                          testing::FieldsAre("acme", Field(&Reason::code, "backend.not_chosen"))));
}

TEST(TypedReports, SayWhyNoGpuWhenNoPluginHasOne) {
  const auto found = detail::parse_json<Verdicts>(R"({"selected": "simd:0", "backends": [
    {"name": "simd", "usable": true, "devices": [{"id": "simd:0", "kind": "CPU"}]}]})");
  EXPECT_THAT(found.why_no_gpu(),
              ElementsAre(testing::FieldsAre("", Field(&Reason::code, "plugin.missing"))));
}

TEST(JsonInC, ReadsEachKindAndTakesNullForAValueThatIsAbsent) {
  stepdown_json* root = nullptr;
  ASSERT_EQ(stepdown_json_parse(R"({"list": [true, -2.5, "\u00e9\n", null], "": 7})", &root),
            nullptr);
  const stepdown_json* list = stepdown_json_member(root, "list");
  EXPECT_EQ(stepdown_json_kind_of(root), STEPDOWN_JSON_OBJECT);
  EXPECT_EQ(stepdown_json_kind_of(list), STEPDOWN_JSON_ARRAY);
  EXPECT_STREQ(stepdown_json_name(stepdown_json_item(root, 0)), "list");
  EXPECT_EQ(stepdown_json_unsigned(stepdown_json_item(list, 0)), 1);
  EXPECT_EQ(stepdown_json_number(stepdown_json_item(list, 1)), -2.5);
  EXPECT_STREQ(stepdown_json_string(stepdown_json_item(list, 2)), "\xc3\xa9\n");
  EXPECT_EQ(stepdown_json_string(stepdown_json_item(list, 3)), nullptr);
  EXPECT_EQ(stepdown_json_item(list, 4), nullptr);
  EXPECT_EQ(stepdown_json_unsigned(stepdown_json_member(root, "")), 7);
  EXPECT_EQ(stepdown_json_member(list, ""), nullptr);
  EXPECT_EQ(stepdown_json_number(stepdown_json_item(stepdown_json_member(root, "no"), 0)), 0);
  stepdown_json_free(root);
}

TEST(JsonInC, RefusesWhatIsNoJson) {
  const std::string deep = std::string(100000, '[') + std::string(100000, ']');
  for (const std::string& text : {std::string(), std::string("{\"a\":"), std::string("1 2"), deep})
    EXPECT_EQ(failure_of([&] { detail::parse_json<Report>(text); }).code, "argument.invalid");
  stepdown_json* root = nullptr;
  EXPECT_EQ(failure_of([&] { detail::check(stepdown_json_parse(nullptr, &root)); }).code,
            "argument.invalid");
}

}  // namespace
}  // namespace stepdown::test
