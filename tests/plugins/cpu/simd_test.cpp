// What is particular to the simd plugin.

#include <sys/mman.h>
#include <unistd.h>

#include "plugins/cpu/kernels/kernels.hpp"
#include "tests/plugins/cpu/backends.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using Simd = CpuBackendTest;
INSTANTIATE_TEST_SUITE_P(On, Simd, testing::Values("simd"), name_of_backend);

TEST_P(Simd, LoadsNeitherOneDnnNorOpenMp) {
  const Finished run = execute({"stepdown", "run", demo_file("lenet.onnx"), "-i",
                                demo_file("boot.png"), "--backends", "simd", "--strict"},
                               {{"LD_DEBUG", "files"}});
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(run.err, HasSubstr("libstepdown_simd.so"));
  EXPECT_THAT(run.err, testing::Not(testing::ContainsRegex("libdnnl|libi?g?omp")));
}

TEST_P(Simd, MaxIsaIsHeededAndChecked) {
  const Finished limited = execute({"rtinfo", "--json", "--option", "simd.max_isa=avx2"});
  const std::string facts = backend_in(Json::parse(limited.out), "simd")["devices"][0]["facts"];
  EXPECT_THAT(facts, testing::EndsWith(kIsArm ? ", NEON" : ", AVX2"));

  const Reason refused = failure_of([] {
    const Session session(demo_file("lenet.onnx"),
                          options().set("backend_options", "simd.max_isa=sse"));
  });
  EXPECT_EQ(refused.code, "option.invalid");
  EXPECT_EQ(refused.required, "avx512 or avx2");
}

// A vector that reached past the row would fault, whether it was read or written.
TEST_P(Simd, ARowMayEndWhereMemoryDoes) {
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  void* pages = ::mmap(nullptr, 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_EQ(::mprotect(pages, page, PROT_READ | PROT_WRITE), 0);
  float* end = static_cast<float*>(pages) + page / sizeof(float);
  const cpu::FunctionKernels& kernels = cpu::function_kernels(cpu::widest_instruction_set());
  for (cpu::Size count = 1; count < 20; ++count) {
    float* row = end - count;
    std::fill(row, end, 3.0F);
    kernels.activate({.alpha = 0, .beta = 2}, row, row, count);
    EXPECT_THAT(std::vector(row, end), testing::Each(2));
  }
  ::munmap(pages, 2 * page);
}

TEST_P(Simd, AWindowOverThreeAxesRunsOnReferenceWithTheReason) {
  ModelWriter model;
  model.output(model.node(
      "Conv", {model.input("x", {1, 1, 1, 1, 2}), model.weight(floats({1, 1, 1, 1, 2}, {3, 4}))}));
  const Session session = open(model.bytes(), {{"backends", "simd"}});
  EXPECT_THAT(run(session, {{"x", floats({1, 1, 1, 1, 2}, {1, 2})}})[0].reals(),
              testing::ElementsAre(11));

  const Json entry = Json::parse(session.report())["placement"][0];
  EXPECT_EQ(entry["backend"], "reference:0");
  EXPECT_EQ(entry["declined"][0]["reason"]["found"], "three spatial axes");
}

}  // namespace
}  // namespace stepdown::test
