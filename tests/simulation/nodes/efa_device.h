// EFA devices on the simulated network. verbs.cc puts the interface of libibverbs in front of them,
// so the product's links, registrations and reads run unchanged.
//
// Nothing here is ever freed, since a packet may outlive all that it names.
#pragma once

#include <infiniband/verbs.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "dataplane/base/bytes.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/link/rdma/device.h"
#include "tests/simulation/nodes/world.h"

namespace weft::simulation {

// The codes with which EFA ends a work request.
enum class EfaStatus : uint8_t {
  kOk = 0,
  kFlushed = 1,
  kQueuePairFault = 2,
  kBadRemoteKey = 7,
  kReset = 8,
  kNoSuchQueuePair = 9,
  kNoReceivePosted = 10,
  kUnexpectedAnswer = 12,
  kUnanswered = 13,
  kUnknownPeer = 14,
};

// The trouble that all devices have, on top of the network's weather.
struct DeviceTrouble {
  // The longest that it takes to make or destroy a registration or a queue pair.
  Duration longest_command = microseconds(1);
  // The longest between a read's arrival at its source and the taking of one of its packets.
  Duration longest_fetch = microseconds(1);
  uint64_t refused_registrations_per_mille = 0;
  uint64_t refused_deregistrations_per_mille = 0;
  uint64_t straggling_packets_per_mille = 0;  // Of reads. They land long after they were taken.
  uint64_t failed_reads_per_mille = 0;
  uint64_t hung_reads_per_mille = 0;  // Such a read lasts as long as its queue pair.
};

struct ReadCounts {
  uint64_t succeeded = 0;
  uint64_t failed = 0;
  uint64_t hung = 0;
  uint64_t refused = 0;  // The source no longer knew the key.
};

class EfaDevice;

// One process's use of a device. All that was made in it stops when the process ends.
struct EfaContext : ibv_context {
  EfaDevice* owner = nullptr;
  bool closed = false;
};

struct EfaDomain : ibv_pd {
  EfaContext& efa() const { return *static_cast<EfaContext*>(context); }

  std::set<const EfaDevice*> known_peers;  // Those for which it has made an address handle.
};

struct EfaRegistration : ibv_mr {
  uint64_t address = 0;  // What requests call its first byte.
  unsigned access = 0;
  bool is_link_buffers = false;
  // Another device refused the same memory, so its key was never given to anyone.
  bool is_abandoned = false;
};

struct EfaAddress : ibv_ah {
  EfaDevice* peer = nullptr;
};

struct EfaCompletionQueue : ibv_cq {
  void Add(uint64_t id, EfaStatus status, uint32_t size = 0);

  std::deque<ibv_wc> entries;
  bool armed = false;
};

struct EfaQueuePair;

// A send, a read or a posted receive.
struct EfaRequest {
  // Whether the device may still act on it.
  bool under_way() const;
  // Does nothing to one that is no longer under way.
  void End(EfaStatus status);

  EfaQueuePair* queue_pair = nullptr;
  uint64_t id = 0;
  bool is_read = false;
  MutableBytes local;
  uint32_t local_key = 0;
  EfaDevice* peer = nullptr;
  uint32_t peer_queue_pair = 0;
  uint32_t peer_qkey = 0;
  uint64_t remote_address = 0;
  uint32_t remote_key = 0;

  uint64_t serial = 0;
  uint64_t packets_to_land = 0;
  bool ended = false;
};
using EfaRequestPtr = std::shared_ptr<EfaRequest>;

struct EfaQueuePair : ibv_qp_ex {
  EfaDomain& domain() const { return *static_cast<EfaDomain*>(qp_base.pd); }
  EfaCompletionQueue& completions() const {
    return *static_cast<EfaCompletionQueue*>(qp_base.send_cq);
  }
  bool exists() const { return !destroyed && !domain().efa().closed; }

  uint32_t qkey = 0;
  uint32_t send_depth = 0;
  bool failed = false;
  bool destroyed = false;
  std::vector<EfaRequestPtr> batch;
  std::map<uint64_t, EfaRequestPtr> posted;  // By serial.
  std::deque<EfaRequest> receives;
};

class EfaDevice {
 public:
  // Of the queues. The product sizes a link's buffers by it.
  EfaDevice(const IpPort& node, uint32_t depth);

  // For a gateway process that starts, and for one that ends in any way.
  std::shared_ptr<RdmaDevice> Open();
  void Close();
  // Fails the run if the gateway still has memory registered, other than its links' buffers and
  // what `may_stay` accepts.
  void RequireNoPins(std::string_view when,
                     const std::function<bool(const EfaRegistration&)>& may_stay) const;

  // The rest is for verbs.cc. These four take time, and the first two may fail.
  EfaRegistration* Register(EfaDomain& domain, MutableBytes memory, uint64_t address,
                            unsigned access, bool is_link_buffers);
  bool Deregister(EfaRegistration& registration);
  void Add(EfaQueuePair& queue_pair);
  void Destroy(EfaQueuePair& queue_pair);

  void PostBatch(EfaQueuePair& queue_pair);
  static EfaDevice& WithGid(const ibv_gid& gid);

  static inline DeviceTrouble trouble;
  static inline ReadCounts read_counts;
  // Told of each range of a read, at the moment when a device takes or places it.
  static inline std::function<void(ConstBytes)> on_touching = [](ConstBytes) {};
  // By the descriptor of a completion channel: what wakes whoever sleeps on it.
  static inline std::map<int, std::function<void()>> watchers;

 private:
  void Abandon(uint64_t address);
  // The memory that a key opens at an address, or null.
  const std::byte* Find(const EfaDomain* domain, uint32_t key, uint64_t address, uint64_t size,
                        unsigned access) const;
  bool Allows(const EfaDomain& domain, uint32_t key, ConstBytes range, unsigned access) const;
  const std::byte* SourceOf(const EfaRequest& read) const;
  // Null unless the request names a queue pair here that works.
  EfaQueuePair* TargetOf(const EfaRequest& request) const;
  // Resends a packet of the request until it arrives. After a long silence, the request fails.
  void Carry(const EfaRequestPtr& request, const EfaDevice& to, size_t size,
             std::function<void()> arrive, Duration waited = {}) const;
  void Answer(const EfaRequestPtr& request, EfaStatus status) const;

  void StartSend(const EfaRequestPtr& send) const;
  EfaStatus Receive(const EfaRequest& send, ConstBytes datagram) const;

  void StartRead(const EfaRequestPtr& read) const;
  void ServeRead(const EfaRequestPtr& read) const;
  EfaStatus CheckRead(const EfaRequest& read) const;
  void TakePacket(const EfaRequestPtr& read, size_t offset, size_t size) const;
  void LandPacket(EfaRequest& read, size_t offset, ConstBytes bytes) const;

  static inline std::vector<EfaDevice*> all_;
  const IpPort node_;
  DeviceInfo info_;
  ibv_device listing_{};
  EfaContext* context_ = nullptr;
  std::map<uint32_t, EfaRegistration*> registrations_;  // By key.
  std::vector<EfaQueuePair*> queue_pairs_;              // By number.
  uint64_t last_serial_ = 0;
};

// The calls that verbs.h makes through a context. verbs.cc defines them.
ibv_context_ops EfaContextOperations();

}  // namespace weft::simulation
