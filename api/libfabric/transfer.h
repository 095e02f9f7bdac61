// What the calls for messages, RMA and atomics share.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "api/libfabric/counter.h"
#include "api/libfabric/endpoint.h"
#include "api/libfabric/info.h"
#include "api/libfabric/memory_region.h"
#include "api/libfabric/tables.h"
#include "weft/operations.h"

namespace weft::fi {

fi_ops_msg* MessageOps();
fi_ops_tagged* TaggedOps();
fi_ops_rma* RmaOps();
fi_ops_atomic* AtomicOps();
int QueryAtomic(fid_domain* domain, fi_datatype type, fi_op op, fi_atomic_attr* attributes,
                uint64_t flags);

// A flag of our own, in the range that libfabric leaves to providers: success makes no entry.
inline constexpr uint64_t kSilent = uint64_t{1} << 60;
// fi_inject and the calls like it imply these flags.
inline constexpr uint64_t kInjectCall = FI_INJECT | kSilent;

inline FiEndpoint& EndpointOf(fid_ep* handle) { return As<EndpointHandle>(handle)->endpoint(); }
inline uint64_t TransmitFlags(fid_ep* handle) {
  return As<EndpointHandle>(handle)->transmit_flags();
}
inline uint64_t ContextOf(void* context) { return reinterpret_cast<uintptr_t>(context); }

// Programs also pass bits that only name the operation, such as FI_SEND, so only those are refused
// that ask for something that will not happen.
inline int CheckTransmitFlags(uint64_t flags) {
  constexpr uint64_t kRefused =
      FI_MULTICAST | FI_COMMIT_COMPLETE | FI_PEEK | FI_CLAIM | FI_DISCARD | kSilent;
  return (flags & kRefused) == 0 ? 0 : RefuseFlags(flags & kRefused);
}

// The context of an operation with FI_TRIGGER says what it waits for.
inline int ReadTrigger(const FiEndpoint& endpoint, void* context, Trigger& trigger) {
  const auto* triggered = static_cast<const fi_triggered_context*>(context);
  if (triggered == nullptr) return Refuse(FI_EINVAL, "FI_TRIGGER needs an fi_triggered_context");
  if (triggered->event_type != FI_TRIGGER_THRESHOLD) {
    return Refuse(FI_ENOSYS, "only FI_TRIGGER_THRESHOLD is supported");
  }
  auto* counter = AsIf<FiCounter>(triggered->trigger.threshold.cntr);
  if (counter == nullptr || counter->domain() != endpoint.domain()) {
    return Refuse(FI_EINVAL, "a trigger needs a counter of the endpoint's domain");
  }
  trigger = {&counter->library(), triggered->trigger.threshold.threshold};
  return 0;
}

// This works for both SendOptions and RmaOptions.
template <typename Options>
[[gnu::always_inline]] inline int FillOptions(const FiEndpoint& endpoint, uint64_t flags,
                                              void* context, uint64_t data, Options& options) {
  options.context = ContextOf(context);
  if ((flags & FI_REMOTE_CQ_DATA) != 0) options.data = data;
  options.inject = (flags & FI_INJECT) != 0;
  options.fence = (flags & FI_FENCE) != 0;
  if ((flags & FI_TRANSMIT_COMPLETE) != 0) options.level = CompletionLevel::kTransmit;
  if ((flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)) != 0) {
    options.level = CompletionLevel::kDelivery;
  }
  options.report = (flags & kSilent) != 0 ? Report::kNever : endpoint.TransmitReport(flags);
  return (flags & FI_TRIGGER) == 0 ? 0 : ReadTrigger(endpoint, context, options.trigger);
}

// Room for one call's list. Only a long one takes an allocation.
template <typename T, size_t kShortLength>
class CallList {
 public:
  explicit CallList(size_t length)
      : long_(length > kShortLength ? std::make_unique<T[]>(length) : nullptr),
        items_(long_ != nullptr ? long_.get() : short_.data(), length) {}

  std::span<T> items() const { return items_; }

 private:
  std::array<T, kShortLength> short_;
  const std::unique_ptr<T[]> long_;
  const std::span<T> items_;
};

// One of libfabric's lists of buffers, in the library's form. Throws if it is too long.
template <typename Void>
class Pieces {
 public:
  Pieces(const iovec* list, size_t count) : pieces_(Checked(list, count)) {
    for (size_t i = 0; i < count; ++i) pieces_.items()[i] = {list[i].iov_base, list[i].iov_len};
  }
  Pieces(const fi_ioc* list, size_t count, size_t element_size) : pieces_(Checked(list, count)) {
    for (size_t i = 0; i < count; ++i) {
      // The count is clamped so that the size cannot wrap. The library refuses what is too long.
      pieces_.items()[i] = {list[i].addr, std::min(list[i].count, kMaxMessageSize) * element_size};
    }
  }

  BasicBuffers<Void> get() const {
    const auto pieces = pieces_.items();
    if (pieces.size() == 1) return {pieces[0].data(), pieces[0].size()};
    return pieces.empty() ? BasicBuffers<Void>() : pieces;
  }

 private:
  static size_t Checked(const void* list, size_t count) {
    if (count > kMaxListLength || (count > 0 && list == nullptr)) {
      throw Error(ErrorCode::kInvalidArgument, "a list of buffers is null or exceeds iov_limit");
    }
    return count;
  }

  CallList<BasicBuffer<Void>, 16> pieces_;
};

// The remote side of a read, a write or an atomic. Throws if its list is too long.
class RemotePieces {
 public:
  RemotePieces(uint64_t address, uint64_t key) : ranges_(1) {
    ranges_.items()[0] = {address, 0, LibraryKey(key)};
  }
  RemotePieces(const fi_rma_iov* list, size_t count) : ranges_(Checked(list, count)) {
    for (size_t i = 0; i < count; ++i) {
      ranges_.items()[i] = {list[i].addr, list[i].len, LibraryKey(list[i].key)};
    }
  }
  RemotePieces(const fi_rma_ioc* list, size_t count, size_t element_size)
      : ranges_(Checked(list, count)) {
    for (size_t i = 0; i < count; ++i) {
      ranges_.items()[i] = {list[i].addr, std::min(list[i].count, kMaxMessageSize) * element_size,
                            LibraryKey(list[i].key)};
    }
  }

  // A single range may be longer than the local buffers, and programs rely on that.
  Target At(Peer peer) const {
    const auto ranges = ranges_.items();
    if (ranges.size() == 1) return {peer, ranges[0].key, ranges[0].address};
    return {peer, ranges};
  }

 private:
  static size_t Checked(const void* list, size_t count) {
    if (count == 0 || count > kMaxListLength || list == nullptr) {
      throw Error(ErrorCode::kInvalidArgument, "give from 1 to rma_iov_limit remote ranges");
    }
    return count;
  }

  CallList<RemoteRange, kMaxAtomicRanges> ranges_;
};

// What RMA and atomics take besides memory.
struct RemoteCall {
  fi_addr_t peer = 0;
  void* context = nullptr;
  uint64_t flags = 0;
  uint64_t data = 0;
};

// `start` gets the library's endpoint, the target and the options.
template <typename Start>
ssize_t PostRemote(fid_ep* handle, const RemotePieces& remote, const RemoteCall& call,
                   Start start) {
  FiEndpoint& endpoint = EndpointOf(handle);
  Peer peer;
  RmaOptions options;
  if (const int error = endpoint.FindDestination(call.peer, peer)) return error;
  if (const int error = FillOptions(endpoint, call.flags, call.context, call.data, options)) {
    return error;
  }
  return endpoint.Outcome(start(endpoint.library(), remote.At(peer), options), call.peer);
}

}  // namespace weft::fi
