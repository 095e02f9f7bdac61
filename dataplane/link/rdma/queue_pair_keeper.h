#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "dataplane/link/rdma/queue_pair.h"

namespace weft {

// Holds a queue pair for a poller, and has background jobs examine and replace it. They notify
// `wake` when they have news. The keeper's owner must be destroyed by such a job too.
class QueuePairKeeper : public std::enable_shared_from_this<QueuePairKeeper> {
 public:
  struct News {
    bool found_broken = false;    // Check() found that the queue pair has stopped.
    bool stopped = false;         // The old queue pair touches no memory any more.
    bool rebuild_failed = false;  // It will be tried again.
    bool rebuilt = false;         // get() has the new one.
  };

  static Result<std::shared_ptr<QueuePairKeeper>> Create(std::shared_ptr<ProtectionDomain> domain,
                                                         const QueuePairShape& shape);

  // Null from Rebuild() until TakeNews() says that it is rebuilt.
  QueuePair* get() const { return current_.get(); }

  // Neither may be called while get() is null.
  void Check(std::shared_ptr<WakeSet> wake);
  void Rebuild(std::shared_ptr<WakeSet> wake);

  bool has_news() const { return has_news_.load(std::memory_order_relaxed); }
  News TakeNews();

  // Any thread may call these. If there is no queue pair, address() says why.
  RailAddress last_address() const;
  Result<RailAddress> address() const;

 private:
  QueuePairKeeper(std::shared_ptr<ProtectionDomain> domain, const QueuePairShape& shape)
      : domain_(std::move(domain)), shape_(shape) {}

  // Background jobs run these.
  void StopOld(const std::shared_ptr<WakeSet>& wake);
  void MakeNew(const std::shared_ptr<WakeSet>& wake);
  void Report(bool News::*item, WakeSet& wake);
  Duration NextDelay();

  using Step = void (QueuePairKeeper::*)(const std::shared_ptr<WakeSet>&);
  void Schedule(Step step, std::shared_ptr<WakeSet> wake, Duration delay);

  const std::shared_ptr<ProtectionDomain> domain_;
  const QueuePairShape shape_;
  std::unique_ptr<QueuePair> current_;  // Only the poller touches it.
  std::unique_ptr<QueuePair> old_;      // Only background jobs touch it, and the two below.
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
