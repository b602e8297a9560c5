// Dividing a machine among workers: the arithmetic. tests/machines has real processes.

#include "core/chain/sharing.hpp"

#include <sys/wait.h>

#include "core/options/launcher.hpp"
#include "core/options/options.hpp"
#include "core/os/slot.hpp"
#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using core::Launcher;
using core::Share;

Launcher launcher_with(const std::map<std::string, std::string>& variables) {
  return Launcher::find([&](const std::string& name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  });
}

std::pair<int, int> place(const std::map<std::string, std::string>& variables) {
  const Launcher found = launcher_with(variables);
  return {found.rank.value_or(-1), found.workers};
}

TEST(Launchers, TellTheLocalRankAndCount) {
  EXPECT_EQ(place({{"OMPI_COMM_WORLD_LOCAL_RANK", "2"}, {"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}}),
            std::pair(2, 4));
  for (const auto& [machine, count] : {std::pair("0", 4), std::pair("1", 4), std::pair("2", 3)}) {
    EXPECT_EQ(place({{"SLURM_LOCALID", "1"},
                     {"SLURM_NODEID", machine},
                     {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3"}}),
              std::pair(1, count));
  }
  // torchrun within srun; a batch script, which is one process; nonsense.
  EXPECT_EQ(place({{"SLURM_LOCALID", "0"},
                   {"SLURM_STEP_TASKS_PER_NODE", "1"},
                   {"LOCAL_RANK", "5"},
                   {"LOCAL_WORLD_SIZE", "8"}}),
            std::pair(5, 8));
  EXPECT_EQ(place({{"SLURM_LOCALID", "0"}, {"SLURM_TASKS_PER_NODE", "8"}}), std::pair(-1, 1));
  EXPECT_EQ(place({{"LOCAL_RANK", "-1"}, {"LOCAL_WORLD_SIZE", "8"}}), std::pair(-1, 1));
}

TEST(Launchers, ThreadsAreDividedUnlessThatWasDone) {
  EXPECT_EQ(Launcher().threads_for(4, {.own = 16, .pool = 16}), 4);
  EXPECT_EQ(Launcher().threads_for(4, {.own = 4, .pool = 16}), 4);  // Bound to cores,
  EXPECT_EQ(Launcher().threads_for(4, {.own = 8, .pool = 16}), 4);  // and to a socket.
  EXPECT_EQ(Launcher().threads_for(4, {.own = 64, .pool = 64, .quota = 8}), 2);
  EXPECT_EQ(Launcher().threads_for(1, {.own = 64, .pool = 64, .quota = 1.5}), 2);
  EXPECT_EQ(Launcher().threads_for(8, {.own = 2, .pool = 2}), 1);
  EXPECT_EQ(launcher_with({{"OMP_NUM_THREADS", "3"}}).threads_for(2, {.own = 16, .pool = 16}), 3);
  EXPECT_EQ(launcher_with({{"SLURM_CPUS_ON_NODE", "8"}}).threads_for(4, {.own = 8, .pool = 64}), 2);
}

TEST(Launchers, OptionsComeFirstAndAreChecked) {
  const Variable rank("LOCAL_RANK", "5");
  const Variable count("LOCAL_WORLD_SIZE", "8");
  core::Options options;
  EXPECT_EQ(options.resolved().rank, 5);
  options.set("workers", "3");
  EXPECT_EQ(options.resolved().rank, std::nullopt);
  options.set("rank", "3");
  EXPECT_EQ(failure_of([&] { std::ignore = options.resolved(); }).code, "option.invalid");
  for (const auto& [text, bytes] :
       {std::pair("2GiB", 2147483648U), std::pair("1.5 MB", 1500000U), std::pair("4k", 4096U)}) {
    options.set("memory_limit", text);
    EXPECT_EQ(options.memory_limit, bytes);
  }
  for (const char* text : {"", "GiB", "0", "-1G", "2 gigs"}) {
    EXPECT_EQ(failure_of([&] { options.set("memory_limit", text); }).code, "option.invalid")
        << text;
  }
}

// Devices of these sizes, each costing a process 100. One of size 0 is unusable.
core::Verdict devices_of(const std::vector<std::uint64_t>& sizes, std::uint64_t in_machine = 0) {
  core::Verdict verdict;
  for (const std::uint64_t size : sizes) {
    verdict.devices.push_back({{.memory_bytes = size,
                                .reason = size == 0 ? std::optional(Reason()) : std::nullopt,
                                .overhead_bytes = 100,
                                .machine_count = in_machine}});
  }
  return verdict;
}

TEST(Shares, SpreadOverUsableDevicesAndKeepAsManyAsFit) {
  std::string seats;
  for (int rank = 0; rank < 7; ++rank) {
    const Share share(devices_of({1000, 0, 2000}), 7, rank, {}, false);
    seats += share.keeps(300) ? std::to_string(share.device()) : "-";
    EXPECT_EQ(share.keeping(300), 5);     // 900 hold two of 400, and 1,800 all three.
    EXPECT_EQ(share.even_share(), 125U);  // 900 / 4 - 100
    EXPECT_EQ(share.keeping(125), 7);
    EXPECT_EQ(share.keeping(126), 6);
  }
  EXPECT_EQ(seats, "0202-2-");
}

TEST(Shares, AWorkerThatWasGivenOneOfManyGpusHasItToItself) {
  EXPECT_EQ(Share(devices_of({1000}, 4), 4, 3, {}, true).sharers(), 1);
  EXPECT_EQ(Share(devices_of({1000}, 4), 4, 3, {}, false).sharers(), 4);
  EXPECT_EQ(Share(devices_of({1000}, 1), 4, 3, {}, true).sharers(), 4);
}

TEST(Slots, AreNotInheritedAndAreFreedByDeath) {
  const std::string group = "test " + std::to_string(::getpid());
  const auto claimed_by_child = [&](int count) {
    int status = 0;
    if (const pid_t child = ::fork(); child != 0)
      return ::waitpid(child, &status, 0), WEXITSTATUS(status);
    const auto slot = core::os::claim_slot(group, count);
    ::_exit(slot ? *slot : 99);
  };
  auto own = core::os::claim_slot(group, 2);
  EXPECT_EQ(*own, 0);
  EXPECT_EQ(*core::os::claim_slot(group, 2), 0);
  EXPECT_EQ(claimed_by_child(2), 1);
  EXPECT_EQ(claimed_by_child(2), 1);
  EXPECT_EQ(claimed_by_child(1), 99);
  own = nullptr;
  EXPECT_EQ(claimed_by_child(2), 0);
}

}  // namespace
}  // namespace stepdown::test
