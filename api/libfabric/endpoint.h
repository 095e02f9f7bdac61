#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "api/libfabric/address_table.h"
#include "api/libfabric/connection.h"
#include "api/libfabric/lifetime.h"
#include "weft/domain.h"

namespace weft::fi {

class FiCompletionQueue;
class FiCounter;
class FiEndpoint;

// Active and passive endpoints share these functions.
Address SourceOf(const fi_info& info);
// Opens the provisioned endpoint of that name if there is one, or else makes one. It throws on
// failure.
weft::Endpoint CreateEndpoint(weft::Domain& domain, const EndpointOptions& options);
int CheckNewName(const weft::Endpoint& endpoint, const void* address, size_t size);
bool HasName(const weft::Endpoint& endpoint, const Address& name);
int StoreOption(size_t option, void* value, size_t* size);

// An endpoint as the program holds it. Aliases are further handles, with other default flags.
class EndpointHandle : public fid_ep {
 public:
  using Fid = fid_ep;
  static constexpr size_t kClass = FI_CLASS_EP;

  EndpointHandle(FiEndpoint* endpoint, void* context, uint64_t transmit_flags,
                 uint64_t receive_flags);

  int Close();
  int Control(int command, void* argument);

  FiEndpoint& endpoint() const { return *endpoint_; }
  uint64_t transmit_flags() const { return transmit_flags_; }
  uint64_t receive_flags() const { return receive_flags_; }

 private:
  int SetFlags(uint64_t flags);
  int GetFlags(uint64_t& flags) const;

  Use<FiEndpoint> endpoint_;
  bool is_alias_ = false;
  uint64_t transmit_flags_;
  uint64_t receive_flags_;
};

// An active endpoint of any type. It has its address from the start, and is tied to its queues,
// counters and address vector when it is enabled.
class FiEndpoint : public Used {
 public:
  static int Open(fid_domain* domain, fi_info* info, fid_ep** result, void* context);
  static int OpenWithFlags(fid_domain* domain, fi_info* info, fid_ep** result, uint64_t flags,
                           void* context);
  ~FiEndpoint();

  int Bind(fid_t other, uint64_t flags);
  int Enable();
  ssize_t Cancel(void* context);
  int GetOption(int level, int name, void* value, size_t* size);
  int SetOption(int level, int name, const void* value, size_t size);
  int SetName(void* address, size_t size);
  int GetName(void* address, size_t* size);
  int GetPeer(void* address, size_t* size);
  int Connect(const void* address, const void* data, size_t size);
  int Accept(const void* data, size_t size);
  int Shutdown(uint64_t flags);

  // Returns kAnyPeer if the address has no peer, or none yet.
  Peer KnownPeer(fi_addr_t address) const {
    if (routes_ != nullptr) [[likely]] {
      return routes_->Find(address);
    }
    return connection_ ? connection_->peer() : kAnyPeer;
  }
  bool IsDirected(fi_addr_t address) const {
    return address != FI_ADDR_UNSPEC && Has(FI_DIRECTED_RECV);
  }
  bool enabled() const { return enabled_; }

  // These return 0, or what the transfer's call must return.
  int FindDestination(fi_addr_t address, Peer& peer) {
    peer = KnownPeer(address);
    return peer != kAnyPeer ? 0 : AwaitPeer(address, peer);
  }
  int FindSource(fi_addr_t address, Peer& peer) {
    return IsDirected(address) || !enabled_ ? FindDestination(address, peer) : 0;
  }
  ssize_t Outcome(const Status& status, fi_addr_t address) {
    return status.ok() ? 0 : Refusal(status, address);
  }

  Report TransmitReport(uint64_t flags) const { return ReportFor(flags, selective_transmit_); }
  Report ReceiveReport(uint64_t flags) const { return ReportFor(flags, selective_receive_); }

  // Looks again for the source of an arrival that has none. With FI_SOURCE_ERR it returns a sender
  // that is not in the address vector.
  std::optional<Address> IdentifySender(Completion& completion);

  weft::Endpoint& library() { return library_; }
  FiDomain* domain() const { return domain_.get(); }
  FiCompletionQueue* receive_queue() const { return receive_queue_.get(); }
  uint32_t id() const { return options_.id; }
  bool Has(uint64_t capability) const { return (capabilities_ & capability) != 0; }
  size_t min_multi_receive() const { return min_multi_receive_; }

 private:
  static constexpr size_t kDefaultMinMultiReceive = 64;

  struct BoundCounter {
    Use<FiCounter> counter;
    uint64_t flags = 0;
  };

  FiEndpoint(FiDomain* domain, const fi_info& info);

  static Report ReportFor(uint64_t flags, bool selective) {
    return !selective || (flags & FI_COMPLETION) != 0 ? Report::kAlways : Report::kNever;
  }
  [[gnu::cold]] int AwaitPeer(fi_addr_t address, Peer& peer);
  [[gnu::cold]] ssize_t Refusal(const Status& status, fi_addr_t address);
  int TryAgain();

  int BindQueue(FiCompletionQueue* queue, uint64_t flags);
  int BindCounter(FiCounter* counter, uint64_t flags);
  int CheckBindings() const;
  uint64_t CountedFlags() const;
  std::optional<size_t> Limit(int option) const;

  Use<FiDomain> domain_;
  Use<FiCompletionQueue> transmit_queue_;
  Use<FiCompletionQueue> receive_queue_;
  Use<AddressTable> addresses_;
  Use<FiEventQueue> events_;
  std::vector<BoundCounter> counters_;

  const bool is_connected_type_;
  const uint64_t capabilities_;
  EndpointOptions options_;
  std::optional<Address> default_destination_;
  std::optional<ConnectionRequest> request_;
  fid_t descriptor_ = nullptr;  // Events name this descriptor, which is the first handle's.
  size_t min_multi_receive_ = kDefaultMinMultiReceive;
  bool selective_transmit_ = false;
  bool selective_receive_ = false;
  bool enabled_ = false;

  weft::Endpoint library_;
  // An enabled endpoint has either an address vector or a connection.
  AddressTable* routes_ = nullptr;
  std::unique_ptr<FiConnection> connection_;
};

}  // namespace weft::fi
