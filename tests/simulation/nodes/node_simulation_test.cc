#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/personality.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "dataplane/base/unique_fd.h"

namespace weft {
namespace {

uint64_t Setting(const char* variable, uint64_t fallback) {
  const char* given = std::getenv(variable);
  return given != nullptr ? std::stoull(given) : fallback;
}

struct Outcome {
  int status = -1;
  std::vector<std::string> passed;  // A line for each seed.
  std::string complaints;
};

Outcome Simulate(uint64_t first, uint64_t count) {
  Outcome outcome;
  int ends[2];
  if (pipe(ends) != 0) return outcome;
  const UniqueFd reading(ends[0]);
  UniqueFd writing(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, writing.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, writing.get(), STDERR_FILENO);
  std::string program = WEFT_SIMULATE_NODES;
  std::string first_text = std::to_string(first);
  std::string count_text = std::to_string(count);
  char* const arguments[] = {program.data(), first_text.data(), count_text.data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {.complaints = "cannot start " + program};
  writing.Reset();
  std::stringstream output;
  char text[4096];
  for (ssize_t size = 0; (size = read(reading.get(), text, sizeof text)) > 0;) {
    output.write(text, size);
  }
  waitpid(child, &outcome.status, 0);
  for (std::string line; std::getline(output, line);) {
    if (line.starts_with("seed=")) {
      outcome.passed.push_back(line);
    } else {
      outcome.complaints += line + "\n";
    }
  }
  return outcome;
}

// The parameter picks a run of seeds. CTest starts each run by itself, so that they share the
// cores.
class NodeSimulationSeedsTest : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Runs, NodeSimulationSeedsTest, testing::Range(0, 3));

TEST_P(NodeSimulationSeedsTest, KeepTheRules) {
  constexpr uint64_t kSeeds = 500;
  const Outcome outcome = Simulate(Setting("WEFT_TEST_SEED", 1) + GetParam() * kSeeds, kSeeds);
  EXPECT_EQ(outcome.status, 0) << outcome.complaints;
  EXPECT_EQ(outcome.passed.size(), kSeeds);
  // The seeds prove nothing about leases unless their RDMA reads ended in every way, nor about
  // the rest unless it happened.
  for (const std::string count :
       {" reads=", " failed_reads=", " hung_reads=", " refused_reads=", " early_notices=",
        " read_notices=", " strides=", " lists=", " aborts="}) {
    const auto has_some = [&](const std::string& line) {
      return line[line.find(count) + count.size()] != '0';
    };
    EXPECT_TRUE(std::ranges::any_of(outcome.passed, has_some)) << count << "0 in every seed";
  }
}

TEST(NodeSimulationTest, ASeedDoesTheSameAloneAsAfterOthers) {
  if (personality(personality(0xffffffff) | ADDR_NO_RANDOMIZE) < 0) {
    GTEST_SKIP() << "this sandbox does not let a process turn address randomisation off";
  }
  constexpr uint64_t kSeeds = 40;
  const Outcome together = Simulate(1, kSeeds);
  ASSERT_EQ(together.passed.size(), kSeeds) << together.complaints;
  std::set<std::string> runs;
  for (uint64_t seed = 1; seed <= kSeeds; ++seed) {
    const std::string& line = together.passed[seed - 1];
    EXPECT_EQ(Simulate(seed, 1).passed, std::vector{line});
    runs.insert(line.substr(line.find(' ')));
  }
  EXPECT_EQ(runs.size(), kSeeds);
}

}  // namespace
}  // namespace weft
