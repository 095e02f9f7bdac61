#include "dataplane/base/exit_order.h"

#include <gtest/gtest.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <span>
#include <vector>

namespace weft {
namespace {

// A child with the writing ends of three pipes is killed. Returns the order in which they hang up.
std::vector<uint32_t> OrderOfRelease(uint32_t favoured) {
  const UniqueFd epoll(epoll_create1(EPOLL_CLOEXEC));
  std::vector<UniqueFd> readers;
  std::vector<UniqueFd> writers;
  for (uint32_t i = 0; i < 3; ++i) {
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    readers.emplace_back(ends[0]);
    writers.emplace_back(ends[1]);
    epoll_event event{.events = EPOLLIN, .data = {.u32 = i}};
    EXPECT_EQ(epoll_ctl(epoll.get(), EPOLL_CTL_ADD, ends[0], &event), 0);
  }
  const pid_t child = fork();
  if (child == 0) {
    const UniqueFd copy = ReleaseFirstAtExit(writers[favoured].get()).OrThrow();
    _exit(raise(SIGSTOP));
  }
  waitpid(child, nullptr, WUNTRACED);
  writers.clear();
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  // An epoll set lists its descriptors in the order in which they became ready.
  std::vector<uint32_t> order;
  std::array<epoll_event, 3> events{};
  const int count = epoll_wait(epoll.get(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events).first(count)) order.push_back(event.data.u32);
  return order;
}

TEST(ExitOrder, TheChosenFileOfAKilledProcessIsReleasedFirst) {
  for (uint32_t favoured = 0; favoured < 3; ++favoured) {
    const std::vector<uint32_t> order = OrderOfRelease(favoured);
    ASSERT_EQ(order.size(), 3U);
    EXPECT_EQ(order.front(), favoured);
  }
}

TEST(ExitOrder, SeveralFilesShareTheTopOfTheTable) {
  const UniqueFd first = ReleaseFirstAtExit(STDERR_FILENO).OrThrow();
  EXPECT_EQ(ReleaseFirstAtExit(STDERR_FILENO).OrThrow().get(), first.get() - 1);
  EXPECT_FALSE(ReleaseFirstAtExit(-1).ok());
}

}  // namespace
}  // namespace weft
