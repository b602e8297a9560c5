// Every call of oneDNN fails in turn. Leaks show under the sanitizers.

#include <oneapi/dnnl/dnnl_types.h>

#include "tests/plugins/onednn/faults.hpp"
#include "tests/support/architectures.hpp"

namespace stepdown::test {
namespace {

TEST(Failover, EachCallOfOneDnnMayFail) {
  const Network network = tiny_network(2);
  const Tensor expected = run(open(network.bytes, only("reference")), network.feeds)[0];
  for (const int status : {dnnl_out_of_memory, dnnl_runtime_error, dnnl_unimplemented}) {
    long nth = 0;
    long stepped_down = 0;
    do {
      fail_onednn_call(++nth, status);
      const Session session = open(
          network.bytes,
          Options{{"backends", "onednn,reference"}, {"backend_options", "onednn.kernels=library"}}
              .on_message({}));
      ASSERT_TRUE(close(run(session, network.feeds)[0], expected)) << nth;
      stepped_down += events_of(session).empty() ? 0 : 1;
    } while (fail_onednn_call(0, 0));
    EXPECT_GT(nth, 20);  // The faults do reach the calls for its convolutions and products.
    EXPECT_GT(stepped_down, nth * 3 / 4);  // The plugin has a second choice for a few.
  }
}

}  // namespace
}  // namespace stepdown::test
