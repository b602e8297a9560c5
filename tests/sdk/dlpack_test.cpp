// DLPack on a machine without a GPU. tests/plugins/cuda has the rest.

#include <dlpack/dlpack.h>

#include "tests/support/sessions.hpp"

namespace stepdown::test {
namespace {

class Dlpack : public testing::Test {
 protected:
  static std::string model() {
    ModelWriter writer;
    return writer.output(writer.node("Neg", {writer.input("x", {-1, -1, -1})})).bytes();
  }

  [[nodiscard]] Outputs negate() const {
    return session.run({}, {.dlpack_inputs = {{"x", &input}}, .device_outputs = true});
  }
  [[nodiscard]] Reason refusal() const {
    return failure_of([&] { static_cast<void>(negate()); });
  }

  Session session = open(model());
  std::array<float, 5> elements{9, 1, 2, 3, 4};
  Shape shape{2, 1, 2};
  DLManagedTensor input{
      {elements.data(), {kDLCPU, 0}, 3, {kDLFloat, 32, 1}, shape.data(), nullptr, sizeof(float)},
      nullptr,
      [](DLManagedTensor* /*self*/) { ADD_FAILURE() << "An input is only borrowed."; }};
};

TEST_F(Dlpack, OutputsStayOnTheHostAndOutliveTheirResult) {
  EXPECT_EQ(negate().device(0), (DlpackDevice{kDLCPU, 0}));
  DLManagedTensor* shared = negate().to_dlpack(0);
  session = open(model());
  const DLTensor& tensor = shared->dl_tensor;
  const auto* values = static_cast<const float*>(tensor.data);
  EXPECT_THAT(std::vector(values, values + 4), testing::ElementsAre(-1, -2, -3, -4));
  EXPECT_EQ(Shape(tensor.shape, tensor.shape + tensor.ndim), shape);
  EXPECT_EQ(tensor.device.device_type, kDLCPU);
  shared->deleter(shared);
}

TEST_F(Dlpack, StridesMustBeDenseWhereTheyMatter) {
  Shape strides{2, 77, 1};
  input.dl_tensor.strides = strides.data();
  EXPECT_EQ(negate()[0].values<float>()[2], -3);
  strides[0] = 1;
  strides[2] = 2;
  EXPECT_EQ(refusal().code, "input.layout");
  EXPECT_EQ(refusal().found, "strides (1, 77, 2) for 2x1x2");
  shape[1] = 0;
  EXPECT_EQ(negate()[0].shape, shape);
}

TEST_F(Dlpack, TypesMustBeTheModels) {
  for (const DLDataType type :
       {DLDataType{kDLFloat, 32, 2}, DLDataType{kDLComplex, 64, 1}, DLDataType{kDLInt, 32, 1}}) {
    input.dl_tensor.dtype = type;
    EXPECT_EQ(refusal().code, "input.type");
  }
}

TEST_F(Dlpack, ADeviceThatIsNotThereIsAnError) {
  for (const DLDeviceType type : {kDLCUDA, kDLMetal}) {
    input.dl_tensor.device.device_type = type;
    EXPECT_EQ(refusal().code, "input.device");
    EXPECT_THAT(refusal().message, testing::StartsWith("Input 'x': "));
  }
}

TEST_F(Dlpack, MalformedArgumentsAreErrors) {
  const Outputs outputs = negate();
  std::array<std::byte, 15> too_few{};
  EXPECT_EQ(failure_of([&] { outputs.copy_to_host(0, too_few); }).code, "argument.invalid");
  EXPECT_EQ(failure_of([&] { static_cast<void>(outputs.to_dlpack(1)); }).code, "argument.invalid");
  const RunOptions without_a_tensor{.dlpack_inputs = {{"x", nullptr}}};
  EXPECT_EQ(failure_of([&] { static_cast<void>(session.run({}, without_a_tensor)); }).code,
            "argument.invalid");

  input.dl_tensor.data = nullptr;
  EXPECT_EQ(refusal().code, "input.shape");
  shape[0] = INT64_MAX;
  EXPECT_EQ(refusal().code, "limit.exceeded");
  input.dl_tensor.ndim = -1;
  EXPECT_EQ(refusal().code, "argument.invalid");
}

}  // namespace
}  // namespace stepdown::test
