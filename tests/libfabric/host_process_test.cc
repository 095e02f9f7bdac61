// The provider in a process that cancels threads and closes its standard streams.

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <functional>
#include <vector>

#include "tests/libfabric/fixture.h"

namespace weft::testing {
namespace {

// Cancels threads that are in `wait`: at once, while they spin, and once they sleep.
void CancelThreadsIn(std::function<void()> wait, size_t count) {
  const auto run = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  for (const int microseconds : {0, 100, 1000, 20'000}) {
    std::vector<pthread_t> threads(count);
    for (pthread_t& thread : threads) ASSERT_EQ(pthread_create(&thread, nullptr, run, &wait), 0);
    usleep(microseconds);
    for (const pthread_t thread : threads) {
      pthread_cancel(thread);
      void* result = nullptr;
      pthread_join(thread, &result);
      EXPECT_EQ(result, PTHREAD_CANCELED);  // NOLINT(performance-no-int-to-ptr)
    }
  }
}

class Cancellation : public Provider, public ::testing::WithParamInterface<fi_threading> {};
INSTANTIATE_TEST_SUITE_P(, Cancellation, ::testing::Values(FI_THREAD_DOMAIN, FI_THREAD_SAFE));

TEST_P(Cancellation, TheDomainWorksOnAfterAnyWaitIsCancelled) {
  fid_cntr* counter = nullptr;
  Pair({.wait = FI_WAIT_UNSPEC, .threading = GetParam()}, [&](Party& party) {
    if (&party == &b()) counter = party.Count(FI_RECV);
  });
  fid_wait* set = b().OpenWaitSet(FI_WAIT_FD);
  b().OpenCounter(FI_WAIT_SET, set);
  const std::function<void()> waits[] = {
      [&] { fi_cntr_wait(counter, UINT32_MAX, -1); },
      [&] {
        fi_cq_tagged_entry entry;
        fi_cq_sread(b().rx, &entry, 1, nullptr, -1);
      },
      [&] {
        fi_cq_tagged_entry entry;
        while (fi_cq_read(b().rx, &entry, 1) == -FI_EAGAIN) continue;
      },
      [&] {
        uint32_t event = 0;
        fi_eq_entry entry;
        fi_eq_sread(b().eq, &event, &entry, sizeof entry, -1, 0);
      },
      [&] { fi_wait(set, -1); },
  };
  for (const std::function<void()>& wait : waits) {
    CancelThreadsIn(wait, GetParam() == FI_THREAD_SAFE ? 3 : 1);
    const uint64_t before = fi_cntr_read(counter);
    Flush();
    EXPECT_EQ(fi_cntr_wait(counter, before + 1, kPatienceMs), 0);
  }
}

TEST_F(Provider, AWaitObjectNeverTakesTheNumberOfAClosedStream) {
  Party& party = Join();
  const int saved = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(STDIN_FILENO);
  int descriptor = -1;
  fid_cq* queue = party.OpenQueue({.wait_obj = FI_WAIT_FD});
  EXPECT_EQ(fi_control(&queue->fid, FI_GETWAIT, &descriptor), 0);
  EXPECT_GT(descriptor, STDERR_FILENO);
  EXPECT_LT(fcntl(STDIN_FILENO, F_GETFD), 0);
  EXPECT_EQ(party.Close(&queue->fid), 0);
  dup2(saved, STDIN_FILENO);
  close(saved);
}

}  // namespace
}  // namespace weft::testing
