// A host whose `operator new` fails, at each place that calls it, in a forked child for each.
//
//   starved_host MODEL session|isolated|trace|trainer|backends
//
// Where a real limit strikes depends on the state of the heap, so a sweep of limits misses most
// places. Here a rehearsal finds them all. Each fails twice: once alone, and once with every later
// allocation. A call must give the answer or say that memory ran out, and then work when it is
// repeated with memory to spare.
//
// The model multiplies its input x, 1x4, by 4x2 ones.

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <map>

#include <stepdown/stepdown.hpp>

namespace {

// ---- Failing allocations ----

// The innermost frames of the stack, and the size. Allocations that agree in both fail alike.
using Place = std::pair<std::array<void*, 9>, std::size_t>;

// The place of each allocation, in memory that the rehearsing child shares with its parent.
struct Rehearsal {
  std::size_t count = 0;
  std::array<Place, 100'000> places{};
};

// Allocations are numbered from 0, counting only those of starved calls.
struct Shortage {
  std::size_t first = SIZE_MAX;
  std::size_t last = SIZE_MAX;
};

Rehearsal* rehearsal = nullptr;  // Set in the rehearsing child.
Shortage shortage;
std::atomic<bool> is_starved = false;
std::atomic<std::size_t> allocation_count = 0;

// Counts an allocation, and says whether it is to fail.
bool is_refused(std::size_t bytes) {
  if (!is_starved) return false;
  const std::size_t number = allocation_count++;
  if (rehearsal != nullptr) {
    auto& [frames, size] = rehearsal->places.at(number);
    ::backtrace(frames.data(), static_cast<int>(frames.size()));
    size = bytes;
    rehearsal->count = number + 1;
  }
  return number >= shortage.first && number <= shortage.last;
}

void* allocate(std::size_t bytes, std::size_t alignment) {
  if (is_refused(bytes)) throw std::bad_alloc();
  void* block = nullptr;
  if (::posix_memalign(&block, std::max(alignment, sizeof block), bytes) != 0)
    throw std::bad_alloc();
  return block;
}

// ---- What a host does ----

void require(bool is_true, const char* otherwise) {
  if (is_true) return;
  std::cout << otherwise << std::endl;
  ::_exit(1);
}

// Makes the call under the shortage, and again without it if that fails.
template <class Call>
auto starved(const Call& call) {
  try {
    is_starved = true;
    auto result = call();
    is_starved = false;
    return result;
  } catch (const stepdown::Error& error) {
    is_starved = false;
    // A host that can't take its worker's answer gives the worker up.
    const std::string_view text = error.what();
    require(text.find("[memory.exhausted]") != text.npos ||
                text.find("no memory for its answer") != text.npos,
            error.what());
  } catch (const std::bad_alloc&) {
    is_starved = false;  // From the C++ header, in the host's own code.
  }
  return call();
}

template <class Action>
void starved_action(const Action& action) {
  starved([&] {
    action();
    return true;
  });
}

constexpr std::array<float, 4> kOnes{1, 1, 1, 1};

void use_session(const char* model, const stepdown::Options& options) {
  const std::vector<float> more_ones(8, 1);
  const std::vector one_row{stepdown::TensorView::of("x", {1, 4}, kOnes)};
  const std::vector two_rows{stepdown::TensorView::of("x", {2, 4}, more_ones)};
  auto session = starved([&] { return std::make_unique<stepdown::Session>(model, options); });
  // The first run plans from nothing, and the last resizes that plan.
  for (const auto* inputs : {&one_row, &one_row, &two_rows}) {
    const stepdown::Outputs outputs = starved([&] { return session->run(*inputs); });
    require(outputs[0].values<float>()[1] == 4, "a wrong answer");
  }
  const std::string report = starved([&] { return session->report(); });
  require(report.ends_with(R"("sharing":null})"), "a torn report");
  require(report.find("was killed") == report.npos, "a wrong reason for giving up a worker");
  starved_action([&] { session.reset(); });
}

// In C, since the C++ header's copy of a trace is not the library's to keep.
void use_trace(const char* model, const stepdown::Options& options) {
  using stepdown::detail::check;
  const auto input = stepdown::TensorView::of("x", {1, 4}, kOnes);
  const stepdown_tensor tensor = stepdown::detail::to_c(input);
  stepdown_session* session = nullptr;
  stepdown_outputs* outputs = nullptr;
  char* json = nullptr;
  const auto run = [&] { check(stepdown_session_run(session, &tensor, 1, nullptr, &outputs)); };

  check(stepdown_session_open(model, options.get(), &session));
  starved_action([&] { check(stepdown_session_start_trace(session)); });
  run();
  starved_action(run);
  starved_action([&] { check(stepdown_session_stop_trace(session, &json)); });
  require(std::string_view(json).find(R"("cat":"kernel")") != std::string::npos, "a lost trace");
  stepdown_session_free(session);
}

void use_trainer(const std::string& model, const stepdown::Options& options) {
  constexpr std::array<std::int64_t, 1> kLabel{0};
  const std::vector inputs{stepdown::TensorView::of("x", {1, 4}, kOnes)};
  const auto labels = stepdown::TensorView::of("", {1}, kLabel);
  const stepdown::Training training{.optimizer = "sgd", .learning_rate = 0.25};
  auto trainer =
      starved([&] { return std::make_unique<stepdown::Trainer>(model, training, options); });
  const auto expect_step = [&](double loss) {
    const stepdown::Scores scores = starved([&] { return trainer->step(inputs, labels); });
    require(std::abs(scores.loss - loss) < 1e-5, "a wrong loss");
  };

  // The two logits start equal, and one step moves each by a half.
  expect_step(std::log(2));
  starved_action([&] { trainer->save_checkpoint(model + ".checkpoint"); });
  expect_step(std::log(1 + std::exp(-1)));
  starved_action([&] { trainer->load_checkpoint(model + ".checkpoint"); });
  expect_step(std::log(1 + std::exp(-1)));
  starved_action([&] { trainer->save(model + ".trained"); });
  require(starved([&] { return trainer->report(); }).find(R"("steps":2,)") != std::string::npos,
          "a step too many or too few");
  starved_action([&] { trainer.reset(); });
}

int count_descriptors() {
  int count = 0;
  for (int number = 0; number < 256; ++number) count += ::fcntl(number, F_GETFD) >= 0 ? 1 : 0;
  return count;
}

void live(const char* model, const std::string& use) try {
  const int descriptors = count_descriptors();
  // With one backend there is none to step down to, so a failure that lasts is seen at once.
  stepdown::Options options{{"backends", "simd"}, {"threads", "1"}, {"workers", "1"}};
  options.set("isolate", use == "isolated" ? "on" : "off").on_message({});
  if (use == "trainer") {
    use_trainer(model, options);
  } else if (use == "trace") {
    use_trace(model, options);
  } else if (use == "backends") {
    const std::string report = starved([&] { return stepdown::backends(options); });
    require(report.find(R"("selected":"simd:0")") != report.npos, report.c_str());
  } else {
    use_session(model, options);
  }
  require(count_descriptors() == descriptors, "a descriptor was left open");
} catch (const std::exception& error) {
  is_starved = false;
  require(false, error.what());
}

// ---- The sweep ----

bool survives(const char* model, const std::string& use, Shortage planned, Rehearsal* record) {
  if (::fork() == 0) {
    ::alarm(60);
    shortage = planned;
    rehearsal = record;
    live(model, use);
    ::_exit(0);
  }
  int status = 0;
  ::wait(&status);
  if (status != 0) std::cout << "wait status " << status << std::endl;
  return status == 0;
}

}  // namespace

void* operator new(std::size_t bytes) { return allocate(bytes, alignof(std::max_align_t)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return allocate(bytes, static_cast<std::size_t>(alignment));
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }

// The loader allocates too.
extern "C" __attribute__((visibility("default"))) void* dlopen(const char* file,
                                                               int mode) noexcept {
  if (is_refused(0)) return nullptr;
  return reinterpret_cast<decltype(&dlopen)>(::dlsym(RTLD_NEXT, "dlopen"))(file, mode);
}

int main(int /*argc*/, char** argv) try {
  const char* model = argv[1];
  const std::string use = argv[2];
  void* shared =
      ::mmap(nullptr, sizeof(Rehearsal), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(shared != MAP_FAILED, "no room");
  auto* record = new (shared) Rehearsal();
  // The first life leaves the verdicts and the files that every later one finds.
  if (!survives(model, use, {}, nullptr) || !survives(model, use, {}, record)) return 1;

  std::map<Place, std::size_t> first_allocations;
  for (std::size_t number = 0; number < record->count; ++number)
    first_allocations.try_emplace(record->places[number], number);
  require(first_allocations.size() > 20, "the library doesn't use this `operator new`");

  int failures = 0;
  for (const auto& [place, number] : first_allocations) {
    for (const std::size_t last : {number, SIZE_MAX}) {
      if (survives(model, use, {number, last}, nullptr)) continue;
      ++failures;
      std::cout << (last == number ? "after one failure at" : "after failures from") << std::endl;
      const auto& frames = place.first;
      ::backtrace_symbols_fd(frames.data(), static_cast<int>(frames.size()), STDOUT_FILENO);
    }
  }
  std::cout << failures << " failures at " << first_allocations.size() << " places\n";
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
