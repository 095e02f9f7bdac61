#pragma once

#include <rdma/fi_domain.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "api/libfabric/lifetime.h"
#include "weft/address_vector.h"

namespace weft::fi {

class FiDomain;
class FiEventQueue;

// An address vector of either type: an fi_addr_t is an index. Any thread may use it.
class AddressTable : public fid_av, public Used {
 public:
  using Fid = fid_av;
  static constexpr size_t kClass = FI_CLASS_AV;

  static int Open(fid_domain* domain, fi_av_attr* attributes, fid_av** result, void* context);
  int Close();
  int Bind(fid_t other, uint64_t flags);
  int Insert(const void* addresses, size_t count, fi_addr_t* indices, uint64_t flags,
             void* context);
  int InsertService(const char* node, const char* service, fi_addr_t* index, uint64_t flags,
                    void* context);
  int InsertRange(const char* node, size_t nodes, const char* service, size_t services,
                  fi_addr_t* indices, uint64_t flags, void* context);
  int Remove(fi_addr_t* indices, size_t count, uint64_t flags);
  int Lookup(fi_addr_t index, void* address, size_t* size);
  const char* Describe(const void* address, char* buffer, size_t* size);
  int SetUserId(fi_addr_t index, fi_addr_t user_id, uint64_t flags);

  // Takes no lock. It returns kAnyPeer if the index is unused or its name has no owner yet, and the
  // caller should then call Await.
  Peer Find(fi_addr_t index) const {
    const Peers& peers = *peers_.load(std::memory_order_acquire);
    return index < peers.size() ? peers[index].load(std::memory_order_acquire) : kAnyPeer;
  }
  // Returns 0 once Find has the peer, and -FI_EAGAIN while it may still come.
  int Await(fi_addr_t index);
  // If the entry is a name that has passed to another endpoint, points it there and returns true.
  bool Follow(fi_addr_t index);
  // Returns the id by which completions name that address, if it is in the table.
  std::optional<uint64_t> UserIdOf(const Address& address);

  FiDomain* domain() const { return domain_.get(); }
  AddressVector& library() { return library_; }

 private:
  using Clock = std::chrono::steady_clock;
  using Peers = std::vector<std::atomic<Peer>>;

  struct Slot {
    Address address;  // This is the address as it was inserted.
    uint64_t user_id = kNoUserId;
    // Only an entry that is a name uses the members below.
    Clock::time_point next_attempt;
    std::optional<Clock::time_point> give_up;
  };

  AddressTable(FiDomain* domain, const fi_av_attr& attributes, void* context);
  int InsertEach(size_t count, const std::function<Result<Address>(size_t)>& address_at,
                 fi_addr_t* indices, uint64_t flags, void* context);

  // These need the lock.
  Result<fi_addr_t> InsertOne(const Address& address, std::optional<uint64_t> user_id);
  Slot* SlotAt(fi_addr_t index);
  Status Link(fi_addr_t index, Slot& slot);
  void Unlink(fi_addr_t index);

  Use<FiDomain> domain_;
  const uint64_t flags_;
  AddressVector library_;
  Use<FiEventQueue> events_;
  std::mutex mutex_;
  std::vector<std::optional<Slot>> slots_;
  std::set<fi_addr_t> unused_;
  std::set<fi_addr_t> unresolved_;
  Address last_stranger_;
  // Each array is twice the size of the one before. The old ones stay, since Find may be reading
  // them.
  std::vector<std::unique_ptr<Peers>> generations_;
  std::atomic<Peers*> peers_;
};

}  // namespace weft::fi
