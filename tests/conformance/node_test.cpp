// ONNX's own node tests. A case whose ops Stepdown has must pass, strictly on each backend; any
// other must be refused. STEPDOWN_NODE_TESTS names another folder of cases.

#include <cmath>
#include <regex>
#include <set>

#include "core/onnx/operators.hpp"
#include "core/onnx/reader.hpp"
#include "tests/support/machine.hpp"

namespace stepdown::test {
namespace {

// Cases of ops that we have, in forms that we refuse: other element types, sequences and
// optionals, and dropout that is random.
const std::regex refused_forms(
    ".*(STRING|FLOAT8|FLOAT6|FLOAT4|INT4|INT2|_string|identity_opt|identity_sequence).*|"
    "test_training_dropout(_default)?(_mask)?");

std::vector<Path> all_cases() {
  const char* folder = std::getenv("STEPDOWN_NODE_TESTS");
  const std::filesystem::directory_iterator entries(folder != nullptr ? folder
                                                                      : STEPDOWN_NODE_TESTS);
  const std::set<Path> sorted(begin(entries), end(entries));
  return {sorted.begin(), sorted.end()};
}

std::set<std::string> ops_of(const Path& folder) {
  std::set<std::string> ops;
  for (const core::onnx::Node& node : core::onnx::read_model(folder / "model.onnx").nodes) {
    ops.insert(node.domain + node.op_type);
  }
  return ops;
}

Tensor read_tensor(const Path& folder, const std::string& kind, std::size_t index, Type declared) {
  const std::string bytes = read_file(folder / (kind + "_" + std::to_string(index) + ".pb"));
  Tensor tensor = core::onnx::read_tensor(std::as_bytes(std::span(bytes)));
  // Older cases store bfloat16 as its bits.
  if (declared != STEPDOWN_BFLOAT16) return tensor;
  return {{declared, tensor.type().shape}, tensor.data()};
}

// With the tolerances of ONNX's runner.
void expect_matches(const Tensor& got, const Tensor& expected) {
  ASSERT_EQ(got.type().text(), expected.type().text());
  if (!is_float(got.type().type)) {
    EXPECT_EQ(got.integers(), expected.integers());
    return;
  }
  const double relative = got.type().type == STEPDOWN_BFLOAT16 ? 1.0 / 64 : 1e-3;
  const std::vector<double> a = got.reals();
  const std::vector<double> b = expected.reals();
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    ASSERT_TRUE(std::isfinite(b[i])) << "element " << i << " is " << a[i];
    ASSERT_NEAR(a[i], b[i], 1e-7 + relative * std::fabs(b[i])) << "element " << i;
  }
}

void run_case(const Path& folder, const std::string& backend) {
  const Session session(folder / "model.onnx", only(backend));
  const Path data = folder / "test_data_set_0";
  Feeds feeds;
  for (const Port& port : session.inputs()) {
    feeds.emplace_back(port.name, read_tensor(data, "input", feeds.size(), port.type));
    // Four cases give CastLike's second input, of which only the type counts, in another shape
    // than their model declares.
    if (port.name == "like" && port.shape) feeds.back().second = noise(*port.shape, 0, port.type);
  }
  const std::vector<Tensor> outputs = run(session, feeds);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    expect_matches(outputs[i], read_tensor(data, "output", i, session.outputs()[i].type));
  }
  for (const auto& [node, where] : placement(session)) EXPECT_EQ(where, backend + ":0") << node;
}

class NodeTests : public testing::TestWithParam<std::string> {};

TEST_P(NodeTests, EveryCaseOfAnImplementedOpPasses) {
  int ran = 0;
  int refused = 0;
  for (const Path& folder : all_cases()) {
    SCOPED_TRACE(folder.filename().string());
    const std::set<std::string> ops = ops_of(folder);
    const bool ours = std::all_of(ops.begin(), ops.end(), core::onnx::find_operator) &&
                      !std::regex_match(folder.filename().string(), refused_forms);
    const Reason reason = failure_of([&] { run_case(folder, GetParam()); });
    EXPECT_EQ(reason.code, ours ? "no error" : "model.unsupported") << reason.line();
    ++(ours ? ran : refused);
  }
  std::cout << GetParam() << ": " << ran << " cases run, " << refused << " refused\n";
  EXPECT_GT(ran, 500);
}

INSTANTIATE_TEST_SUITE_P(Strictly, NodeTests,
                         machine_under_test().empty() ? testing::Values("reference", "onednn")
                                                      : testing::Values("cublas", "cudnn"),
                         [](const auto& backend) { return backend.param; });

TEST(NodeCases, CoverEveryOpThatIsOldEnough) {
  // Newer than Debian 12's cases; core/operators_test.cpp has them.
  std::set<std::string> covered{"Gelu", "GroupNormalization", "Mish", "RMSNormalization", "Swish"};
  for (const Path& folder : all_cases()) covered.merge(ops_of(folder));
  for (const core::onnx::Operator* each : core::onnx::all_operators()) {
    EXPECT_TRUE(covered.contains(std::string(each->name))) << each->name;
  }
}

}  // namespace
}  // namespace stepdown::test
