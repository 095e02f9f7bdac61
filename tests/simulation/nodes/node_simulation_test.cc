#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/personality.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string>

#include "dataplane/base/unique_fd.h"

namespace weft {
namespace {

uint64_t Setting(const char* variable, uint64_t fallback) {
  const char* given = std::getenv(variable);
  return given != nullptr ? std::stoull(given) : fallback;
}

struct Outcome {
  int status = -1;
  std::string output;
};

// Each seed has a process of its own, so that it finds the heap as it would when run alone.
Outcome Simulate(uint64_t seed) {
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
  std::string number = std::to_string(seed);
  char* const arguments[] = {program.data(), number.data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {.output = "cannot start " + program};
  writing.Reset();
  char text[4096];
  for (ssize_t size = 0; (size = read(reading.get(), text, sizeof text)) > 0;) {
    outcome.output.append(text, size);
  }
  waitpid(child, &outcome.status, 0);
  return outcome;
}

TEST(NodeSimulationTest, KeepsTheRules) {
  const uint64_t first = Setting("WEFT_TEST_SEED", 1);
  const uint64_t count = Setting("WEFT_SIMULATION_SEEDS", 60);
  for (uint64_t seed = first; seed - first < count; ++seed) {
    const Outcome outcome = Simulate(seed);
    EXPECT_EQ(outcome.status, 0) << outcome.output << "To see it happen: " WEFT_SIMULATE_NODES " "
                                 << seed << " --trace";
  }
}

TEST(NodeSimulationTest, RepeatsItself) {
  if (personality(personality(0xffffffff) | ADDR_NO_RANDOMIZE) < 0) {
    GTEST_SKIP() << "this sandbox does not let a process turn address randomisation off";
  }
  std::string previous;
  for (uint64_t seed = 1; seed <= 10; ++seed) {
    const std::string output = Simulate(seed).output;
    EXPECT_TRUE(output.starts_with("digest=")) << "seed " << seed << ": " << output;
    EXPECT_EQ(Simulate(seed).output, output) << "seed " << seed;
    EXPECT_NE(std::exchange(previous, output), output) << "seed " << seed;
  }
}

}  // namespace
}  // namespace weft
