#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "dataplane/base/bytes.h"
#include "dataplane/base/statistic.h"
#include "dataplane/link/rdma/read_poller_load.h"
#include "dataplane/link/rdma/read_state.h"
#include "dataplane/link/rdma/spsc_queue.h"

namespace weft {

// Wakes a thread only if it is asleep.
struct SleepFlag {
  // The sleeper calls this, and then looks for work once more.
  void Announce() {
    asleep.store(true, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }
  // The waker publishes work, and then calls this.
  void RingIfAsleep() {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (asleep.load(std::memory_order_relaxed) && asleep.exchange(false)) wake->Ring();
  }

  std::shared_ptr<WakeSet> wake;
  std::atomic<bool> asleep{false};
};

// Posts pieces on some devices and collects their completions. It decides nothing. Either the home
// poller runs it, or it has a thread of its own.
class ReadPoller {
 public:
  explicit ReadPoller(SleepFlag& home) : home_(home) {}
  ReadPoller(const ReadPoller&) = delete;
  ReadPoller& operator=(const ReadPoller&) = delete;
  ~ReadPoller();

  Status StartThread(int number, int numa_node, Duration spin);
  bool has_thread() const { return thread_.joinable(); }
  ReadPollerLoad load() const { return {working_passes_.Get(), idle_passes_.Get()}; }

  // The home poller calls these.
  void Submit(ReadPiece& piece) { submitted_.Push(piece); }
  void Publish();
  void GiveUp(ReadRail& rail);
  ReadPiece* TakeFinished() { return finished_.Pop(); }
  bool has_finished() const { return !finished_.empty(); }

  // Whoever runs this poller calls these. Arm() returns when to poll even if nothing wakes `wake`.
  uint32_t Poll();
  Instant Arm(WakeSet& wake);

 private:
  void Run(Duration spin);
  uint32_t PostSubmitted();
  uint32_t Collect(ReadRail& rail);
  uint32_t Abandon(ReadRail& rail);

  SleepFlag& home_;
  SleepFlag self_;
  List<ReadRail, &ReadRail::links> busy_;
  std::atomic<bool> stop_{false};
  std::thread thread_;
  SpscQueue<ReadPiece, kMaxPieces> submitted_;
  SpscQueue<ReadPiece, kMaxPieces> finished_;
  // These are written in every pass, so they lie apart from all that the home poller reads.
  alignas(2 * kCacheLine) Statistic working_passes_;
  Statistic idle_passes_;
};

}  // namespace weft
