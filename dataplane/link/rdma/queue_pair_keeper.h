#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "dataplane/link/rdma/queue_pair.h"

namespace weft {

// Holds a queue pair for a poller, and has the background thread examine and replace it. That
// thread notifies `wake` when it has news. The keeper's owner must be destroyed on that thread too.
class QueuePairKeeper : public std::enable_shared_from_this<QueuePairKeeper> {
 public:
  struct News {
    bool found_broken = false;    // By Check().
    bool stopped = false;         // The old queue pair touches no memory any more.
    bool rebuild_failed = false;  // It will be tried again.
    bool rebuilt = false;         // get() has the new one.
  };

  static Result<std::shared_ptr<QueuePairKeeper>> Create(std::shared_ptr<ProtectionDomain> domain,
                                                         const QueuePairShape& shape);

  // Null from Rebuild() until TakeNews() says that it is rebuilt.
  QueuePair* get() const { return current_.get(); }

  // These two need get().
  void Check(std::shared_ptr<WakeSet> wake);
  void Rebuild(std::shared_ptr<WakeSet> wake);

  bool has_news() const { return has_news_.load(std::memory_order_relaxed); }
  News TakeNews();

  // Any thread may call these two. The second says why there is no queue pair, if there is none.
  RailAddress last_address() const;
  Result<RailAddress> address() const;

 private:
  QueuePairKeeper(std::shared_ptr<ProtectionDomain> domain, const QueuePairShape& shape)
      : domain_(std::move(domain)), shape_(shape) {}

  // On the background thread.
  void StopOld(const std::shared_ptr<WakeSet>& wake);
  void MakeNew(const std::shared_ptr<WakeSet>& wake);
  void Report(bool News::*item, WakeSet& wake);
  Duration NextDelay();

  using Step = void (QueuePairKeeper::*)(const std::shared_ptr<WakeSet>&);
  void Schedule(Step step, std::shared_ptr<WakeSet> wake, Duration delay);

  const std::shared_ptr<ProtectionDomain> domain_;
  const QueuePairShape shape_;
  std::unique_ptr<QueuePair> current_;  // The poller's.
  std::unique_ptr<QueuePair> old_;      // The background thread's, like the next two.
  Duration delay_{};
  Instant last_attempt_;
  std::atomic<bool> checking_{false};
  std::atomic<bool> has_news_{false};

  mutable std::mutex mutex_;  // Never held across a device call.
  News news_;
  std::unique_ptr<QueuePair> fresh_;
  RailAddress address_;
  Status outage_;
};

}  // namespace weft
