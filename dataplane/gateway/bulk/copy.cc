#include "dataplane/gateway/bulk/copy.h"

#include <algorithm>
#include <string_view>

#include "dataplane/base/text.h"

namespace weft::gateway {
namespace {

// A read costs a device about as much as a datagram does. Shorter ranges share one, and the two
// copies that it takes cost less than the reads that it saves.
constexpr uint64_t kLeastBytesPerRead = 4 * kKiB;

// Empty for an error that no peer may report.
std::string_view MeaningOfResult(ErrorCode error) {
  switch (error) {
    case ErrorCode::kTryAgain:
      return "the connection broke, or the region's owner has yet to re-attach";
    case ErrorCode::kCancelled:
      return "it was cancelled";
    case ErrorCode::kInvalidKey:
      return "a region was deleted, or its key has changed";
    case ErrorCode::kOutOfRange:
      return "the range lies outside a region";
    case ErrorCode::kPermissionDenied:
      return "the destination's key only reads";
    case ErrorCode::kDataLoss:
      return "a region has lost its memory, or another writer has begun to fill it";
    case ErrorCode::kPeerGone:
      return "the source's endpoint is gone";
    case ErrorCode::kResourceExhausted:
      return "a gateway has no address space left for an endpoint's staging area";
    case ErrorCode::kNotSupported:
      return "its source and its destination overlap";
    default:
      return {};
  }
}

}  // namespace

PullSource Copy::RemoteHull() const {
  PullSource hull = remote;
  hull.is_listed = 0;
  if (const RangeList* list = source_list()) hull.length = list->end();
  return hull;
}

bool Copy::IsWorthReading() const {
  const uint64_t ranges =
      lists == nullptr ? 1 : std::max(lists->source.ranges(), lists->destination.ranges());
  return length() >= kLeastReadBytes && length() / kLeastBytesPerRead >= ranges;
}

CopyTable::RequestKey CopyTable::KeyOf(const Copy& copy) {
  if (copy.origin == Copy::Origin::kPeer) return {copy.peer, copy.request};
  return {copy.uplink, copy.request};
}

Copy& CopyTable::Add(Copy copy) {
  const RequestId id = ++last_id_;
  copy.remote.name[2] = id;
  if (copy.origin != Copy::Origin::kService) by_request_[KeyOf(copy)] = id;
  return copies_.emplace(id, std::move(copy)).first->second;
}

Copy CopyTable::Remove(RequestId id) {
  Copy copy = std::move(copies_.extract(id).mapped());
  // If the requester has used the number again, it now stands for the later copy.
  const auto request = by_request_.find(KeyOf(copy));
  if (request != by_request_.end() && request->second == id) by_request_.erase(request);
  return copy;
}

RequestId CopyTable::FindRequest(const void* requester, uint64_t request) const {
  const auto found = by_request_.find(RequestKey(requester, request));
  return found == by_request_.end() ? 0 : found->second;
}

std::vector<RequestId> CopyTable::Where(const std::function<bool(const Copy&)>& matches) const {
  std::vector<RequestId> ids;
  for (const auto& [id, copy] : copies_) {
    if (matches(copy)) ids.push_back(id);
  }
  std::sort(ids.begin(), ids.end());
  return ids;
}

ErrorCode VettedResult(ErrorCode error) {
  const bool allowed = error == ErrorCode::kOk || !MeaningOfResult(error).empty();
  return allowed ? error : ErrorCode::kProtocolError;
}

Status DescribeResult(const IpPort& peer, ErrorCode error) {
  if (error == ErrorCode::kOk) return {};
  const std::string_view meaning = MeaningOfResult(error);
  return {error, Concat("copying with gateway ", peer.ToString(),
                        " failed: ", meaning.empty() ? "it broke the protocol" : meaning)};
}

}  // namespace weft::gateway
