#include "dataplane/gateway/peer/backlog.h"

#include <utility>

namespace weft::gateway {

bool Backlog::PushWithin(size_t bound, EndpointId owner, ConstBytes head, ByteParts body) {
  size_t& owned = bytes_by_owner_[owner];
  if (owned >= bound) return false;
  owned += head.size() + SizeOf(body);
  messages_.PushParts(owner, head, body);
  return true;
}

void Backlog::Pop() {
  const RecordQueue::Record message = messages_.Front();
  const auto owned = bytes_by_owner_.find(message.tag);
  owned->second -= message.bytes.size();
  if (owned->second == 0) bytes_by_owner_.erase(owned);
  messages_.Pop();
}

void Backlog::MoveAllTo(RecordQueue& empty) {
  std::swap(messages_, empty);
  bytes_by_owner_.clear();
}

}  // namespace weft::gateway
