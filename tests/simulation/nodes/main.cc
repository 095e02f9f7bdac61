// Runs seeds, and prints for each its digest or what went wrong.
#include <sys/personality.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <optional>

#include "tests/simulation/nodes/sandbox.h"
#include "tests/simulation/nodes/scenario.h"
#include "tests/simulation/nodes/world.h"

namespace weft::simulation {
namespace {

// Each batch has a process, with which goes what the C libraries have leaked.
constexpr uint64_t kBatch = 1000;
// The nodes of every third seed have EFA devices, and the others have only udp.
constexpr uint64_t kEfaEvery = 3;
// For a loop that never lets virtual time pass.
constexpr unsigned kMostSecondsForASeed = 120;

bool RunSeed(uint64_t seed, bool trace) {
  const int status = RunInSandbox([seed, trace] {
    alarm(kMostSecondsForASeed);
    World world(seed, trace);
    world.Run([seed] {
      dprintf(STDOUT_FILENO, "seed=%" PRIu64 " %s\n", seed,
              RunScenario(seed % kEfaEvery == 0).c_str());
    });
  });
  if (status == 0) return true;
  std::fprintf(stderr,
               "seed %" PRIu64 " failed (%s): simulate_nodes %" PRIu64 " --trace shows how\n", seed,
               WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "a check", seed);
  return false;
}

bool RunBatch(uint64_t first, uint64_t count, bool trace) {
  const pid_t child = fork();
  if (child == 0) {
    uint64_t failed = 0;
    for (uint64_t i = 0; i < count; ++i) failed += RunSeed(first + i, trace) ? 0 : 1;
    std::fprintf(stderr, "seeds %" PRIu64 " to %" PRIu64 ": %" PRIu64 " failed\n", first,
                 first + count - 1, failed);
    _exit(failed == 0 ? 0 : 1);
  }
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

// The order of abseil's hash tables depends on addresses. Where this is forbidden, seeds are as
// good as ever but do not repeat.
void RestartWithFixedAddresses(char** arguments) {
  const int persona = personality(0xffffffff);
  if ((persona & ADDR_NO_RANDOMIZE) != 0 || personality(persona | ADDR_NO_RANDOMIZE) < 0) return;
  execv("/proc/self/exe", arguments);
}

std::optional<uint64_t> ParseNumber(std::string_view text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

int Main(std::span<char*> arguments) {
  const bool trace = arguments.size() == 3 && std::string_view(arguments[2]) == "--trace";
  const std::optional<uint64_t> first = ParseNumber(arguments.size() > 1 ? arguments[1] : "");
  const uint64_t count = arguments.size() < 3 || trace ? 1 : ParseNumber(arguments[2]).value_or(0);
  if (!first || count == 0 || arguments.size() > 3) {
    std::fputs("usage: simulate_nodes FIRST_SEED [COUNT | --trace]\n", stderr);
    return 2;
  }
  RestartWithFixedAddresses(arguments.data());
  bool passed = true;
  for (uint64_t done = 0; done < count; done += kBatch) {
    passed &= RunBatch(*first + done, std::min(kBatch, count - done), trace);
  }
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace weft::simulation

int main(int count, char** arguments) {
  return weft::simulation::Main({arguments, static_cast<size_t>(count)});
}
