#pragma once

#include <rdma/fi_domain.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "api/libfabric/lifetime.h"
#include "api/libfabric/wait.h"
#include "weft/completion.h"

namespace weft::fi {

class FiDomain;
class FiEndpoint;

// The library has one stream of completions, whereas libfabric reads failures by another call. So
// a failure, and what came with it, is held here until the program has asked for it.
class FiCompletionQueue final : public fid_cq, public FiWaitable, public Used {
 public:
  using Fid = fid_cq;
  static constexpr size_t kClass = FI_CLASS_CQ;

  static int Open(fid_domain* domain, fi_cq_attr* attributes, fid_cq** result, void* context);
  int Close();
  int Control(int command, void* argument);
  template <typename Format>
  ssize_t Read(void* entries, size_t count);
  template <typename Format>
  ssize_t ReadFrom(void* entries, size_t count, fi_addr_t* sources);
  template <typename Format>
  ssize_t Wait(void* entries, size_t count, const void* condition, int timeout);
  template <typename Format>
  ssize_t WaitFrom(void* entries, size_t count, fi_addr_t* sources, const void* condition,
                   int timeout);
  ssize_t ReadError(fi_cq_err_entry* entry, uint64_t flags);
  int Signal();

  bool TakeNews() override;
  bool Arm() override;
  // Makes progress, and says whether there is an entry to read.
  bool HasEntries();

  // Says whether the outcome of a peek would fit. Ask before peeking, since a claim cannot be
  // undone.
  bool HasRoom();
  void Add(const Completion& completion);

  // The endpoints that receive into this queue, which know more about senders.
  void AddReceiver(FiEndpoint* endpoint);
  void RemoveReceiver(FiEndpoint* endpoint);

  FiDomain* domain() const { return domain_.get(); }
  weft::CompletionQueue& library() { return library_; }

 private:
  static constexpr size_t kBatchSize = 64;

  struct Held {
    Completion completion;
    // With FI_SOURCE_ERR, this is a sender that is in no address vector.
    std::optional<Address> stranger;

    bool is_error() const { return !completion.status.ok() || stranger; }
  };

  FiCompletionQueue(FiDomain* domain, const fi_cq_attr& attributes, fi_ops_cq* table,
                    void* context);

  // Locks only in a domain that threads share.
  std::unique_lock<std::mutex> Lock();
  // These need the lock.
  template <typename Format>
  ssize_t Take(Format* entries, size_t count, fi_addr_t* sources);
  template <typename Format>
  ssize_t Deliver(size_t polled, Format* entries, fi_addr_t* sources);
  template <typename Format>
  ssize_t TakeHeld(Format* entries, size_t count, fi_addr_t* sources);
  void Hold(Completion completion, bool wants_source);
  bool HoldOne();
  void DropHeld();

  void WakeWaiters();

  Use<FiDomain> domain_;
  const bool is_shared_;
  const size_t size_;
  weft::CompletionQueue library_;
  DescriptorWatch watch_;
  std::mutex mutex_;
  std::array<Completion, kBatchSize> batch_;
  std::deque<Held> held_;  // This holds at most a batch, an entry for each waiter and size_ peeks.
  std::string error_data_;

  // If the queue is not shared, holds nothing and reports no strangers, Read only polls and
  // converts.
  bool is_plain_;
  std::atomic<bool> reports_strangers_ = false;
  std::mutex receivers_mutex_;
  std::vector<FiEndpoint*> receivers_;

  // fi_cq_signal ends all waits that are under way, or else the next.
  std::atomic<uint64_t> signals_ = 0;
  std::atomic<uint64_t> signals_seen_ = 0;
  Used waiters_;
};

}  // namespace weft::fi
