#include "dataplane/link/rdma/faults.h"

#include <infiniband/verbs.h>

#include <algorithm>

#include "dataplane/base/text.h"

namespace weft {
namespace {

struct Meaning {
  uint32_t vendor_code;
  WorkFault fault;
  ErrorCode code;
  std::string_view cause;
};

// No installed header has these numbers.
constexpr Meaning kEfaErrors[] = {
    {1, WorkFault::kQueuePairFailed, ErrorCode::kInternal, "the queue pair failed and was flushed"},
    {2, WorkFault::kQueuePairFailed, ErrorCode::kInternal, "the queue pair had an internal fault"},
    {3, WorkFault::kLocalBug, ErrorCode::kInternal, "the device does not support the operation"},
    {4, WorkFault::kLocalBug, ErrorCode::kInternal, "the device refused our address handle"},
    {5, WorkFault::kLocalBug, ErrorCode::kInternal, "the device refused our memory's key or range"},
    {6, WorkFault::kLocalBug, ErrorCode::kInternal, "the request was too long for the device"},
    {7, WorkFault::kBadRemoteKey, ErrorCode::kInvalidKey, "the peer refused the key or the range"},
    {8, WorkFault::kPathLost, ErrorCode::kPeerGone, "the peer's device reset the connection"},
    {9, WorkFault::kPathLost, ErrorCode::kPeerGone,
     "the peer's queue pair is gone: its gateway has stopped, or has rebuilt it"},
    {10, WorkFault::kPeerNotReady, ErrorCode::kPeerUnreachable,
     "the peer has no receive buffer free"},
    {11, WorkFault::kPeerBroken, ErrorCode::kProtocolError,
     "the peer's receive buffers are smaller than it said"},
    {12, WorkFault::kPeerBroken, ErrorCode::kProtocolError,
     "the peer's device gave an unexpected answer"},
    {13, WorkFault::kPathLost, ErrorCode::kPeerUnreachable,
     "the peer has stopped answering: its instance or one of the two devices is probably down"},
    {14, WorkFault::kPeerNotReady, ErrorCode::kPeerUnreachable,
     "the peer has no address handle for us: it has not finished the handshake"},
    {15, WorkFault::kPathLost, ErrorCode::kPeerUnreachable,
     "the peer has never answered: check that the security group allows all traffic to and from "
     "itself, and that both instances are in one availability zone"},
    {18, WorkFault::kPeerBroken, ErrorCode::kProtocolError,
     "the peer's device lacks a feature that the request needs"},
};
constexpr Meaning kUnknownEfaError = {0, WorkFault::kPeerBroken, ErrorCode::kProtocolError,
                                      "the device reported an error that Weft does not know"};

const Meaning& MeaningOf(uint32_t vendor_code) {
  const auto* found = std::ranges::find(kEfaErrors, vendor_code, &Meaning::vendor_code);
  return found == std::end(kEfaErrors) ? kUnknownEfaError : *found;
}

}  // namespace

WorkFault Classify(DeviceKind kind, WorkError error) {
  // UD hears nothing from the peer, and any error of its own stops its send queue.
  return kind == DeviceKind::kEfa ? MeaningOf(error.vendor_code).fault
                                  : WorkFault::kQueuePairFailed;
}

Status Explain(const DeviceInfo& device, WorkError error, const Gid* peer) {
  const std::string where =
      peer == nullptr ? device.name : Concat(device.name, " to ", GidToString(*peer));
  if (device.kind != DeviceKind::kEfa) {
    return {ErrorCode::kInternal,
            Concat(where, ": ", ibv_wc_status_str(static_cast<ibv_wc_status>(error.status)),
                   " (vendor error ", error.vendor_code, ")")};
  }
  const Meaning& meaning = MeaningOf(error.vendor_code);
  return {meaning.code, Concat(where, ": ", meaning.cause, " (EFA error ", error.vendor_code, ")")};
}

void CountError(RdmaDevice& device, WorkError error) {
  const size_t code = device.info().kind == DeviceKind::kEfa ? error.vendor_code : 0;
  device.counters().errors[std::min(code, kCountedVendorErrors - 1)].Add();
}

}  // namespace weft
