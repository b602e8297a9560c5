#include "tests/gpusim/cudnn/engines.hpp"

namespace gpusim {
namespace {

const Engine kCompiled{.name = "compiled", .behaviour = {CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION}};
const Engine kNarrowing{"narrowing", {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}, {}, 0, true};
const Engine kTensorCores{"tensor cores", {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, {}, 1000, true};
const Engine kFourier{"fourier", {CUDNN_NUMERICAL_NOTE_FFT}, {}, std::int64_t{1} << 40};
const Engine kImplicit{.name = "implicit", .workspace = 50000};
const Engine kDirect{.name = "direct"};

// As cuDNN 9.19 answers: a convolution alone, or one with [a residual,] a bias and [a ReLU].
bool is_precompiled(const Graph& graph) {
  std::string pattern;
  for (const Pointwise& each : graph.tail) {
    pattern += !each.b ? 'r' : (each.b->count() == each.y.shape[1] ? 'b' : 'z');
  }
  if (pattern.starts_with("bb")) pattern[0] = 'z';  // A residual of one position.
  if (pattern.empty()) return true;
  return graph.convolution.written == Convolution::kY &&
         (pattern == "b" || pattern == "br" || pattern == "zb" || pattern == "zbr");
}

}  // namespace

std::vector<const Engine*> engines_for(const Graph& graph, cudnnBackendHeurMode_t mode) {
  const Convolution& convolution = graph.convolution;
  if (described().declines_groups && convolution.groups > 1) return {};
  if (convolution.w.is_bfloat16 && graph.card->capability < 80) return {};
  if (!is_precompiled(graph)) return {&kCompiled};
  if (mode == CUDNN_HEUR_MODE_FALLBACK) return {&kDirect};
  std::vector<const Engine*> engines{&kCompiled, &kFourier};
  if (convolution.w.width == 4) engines.push_back(&kNarrowing);
  if (convolution.w.width < 8 && graph.card->capability >= (convolution.w.width == 2 ? 70 : 80)) {
    // On sm_90 the real heuristics offer dozens of these before any other.
    engines.insert(engines.end(), graph.card->capability == 90 ? 40 : 1, &kTensorCores);
  }
  // Leaves the rest to the fallback list.
  if (convolution.strides.size() == 2) engines.push_back(&kImplicit);
  return engines;
}

Work bind(const std::shared_ptr<const Graph>& graph, const Engine& engine, const Descriptor& pack) {
  if (const auto failing = described().failing_engines.find(engine.name);
      failing != described().failing_engines.end()) {
    ++services()->counter("failed executions");
    throw static_cast<cudnnStatus_t>(failing->second);
  }
  const Integers ids = pack.all<std::int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  require(ids.size() == pointers.size());
  std::map<std::int64_t, void*> addresses;
  for (std::size_t i = 0; i < ids.size(); ++i) addresses[ids[i]] = pointers[i];

  // The two that are written come first.
  std::vector<Range> ranges{{pack.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE),
                             static_cast<std::uint64_t>(engine.workspace)}};
  require(engine.workspace == 0 || ranges[0].start != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
  require(ranges[0].is_aligned_to(16), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
  for (const Tensor* tensor : graph->tensors_in_memory()) {
    const Range range{addresses[tensor->id], tensor->bytes()};
    require(range.start != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
    require(range.is_aligned_to(tensor->alignment), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
    if (range.overlaps(ranges[0]) || (ranges.size() > 1 && range.overlaps(ranges[1]))) {
      violation("cuDNN would write over an operand");
    }
    ranges.push_back(range);
  }
  const bool rounded = engine.rounds_float32 && graph->convolution.w.width == 4;
  if (rounded) ++services()->counter("TF32 operations");
  if (!graph->tail.empty()) ++services()->counter("fused convolutions");
  ++services()->counter(engine.name + " convolutions");
  const Tensor& x = graph->convolution.x;
  if (x.shape[1] > 1 && x.strides[1] < x.strides.back())
    ++services()->counter("channels-last convolutions");
  // GTX 16xx cards are offered the engines for tensor cores, though they have none.
  const bool lacks_cores = engine.name == kTensorCores.name && !graph->card->tensor_cores;
  const bool garbled = x.width == 2 && !x.is_bfloat16 &&
                       (lacks_cores || x.count() >= described().float16_fails_from);
  return [=] {
    for (const Range& range : ranges) {
      if (range.bytes > 0 && !services()->is_allocated(range.start, range.bytes))
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    if (ranges[0].bytes > 0) std::memset(const_cast<void*>(ranges[0].start), 0xff, ranges[0].bytes);
    ++services()->counter("cuDNN executions");
    graph->run(addresses, rounded, garbled);
    return CUDA_SUCCESS;
  };
}

}  // namespace gpusim
