#include "dataplane/gateway/bulk/copy_lists.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string>

#include "dataplane/gateway/peer/peer_gateway.h"
#include "dataplane/gateway/relay/uplink.h"
#include "dataplane/memory/list_coding.h"

namespace weft::gateway {
namespace {

// About what lists take beside their strides, so that the budget bounds their number too.
constexpr uint64_t kListOverhead = 512;

}  // namespace

bool SendLists(PeerGateway& peer, const Uplink& sender, RequestId request, const RangeList& source,
               const RangeList& destination) {
  const ListMessage message{.request = request,
                            .domain = std::hash<std::string>()(sender.domain())};
  std::array<std::byte, kMaxListRecordBytes> record;
  ListEncoder encoder({source.entries()}, {destination.entries()});
  for (bool first = true; !encoder.done(); first = false) {
    const ConstBytes body(record.data(), encoder.next_size());
    encoder.WriteNext(record.data());
    if (!first) {
      peer.SendRest(sender.id(), AsBytes(message), body);
    } else if (!peer.Send(sender.id(), AsBytes(message), body)) {
      return false;
    }
  }
  return true;
}

bool IncomingLists::OnRecord(const Uplink& uplink, ConstBytes record) {
  return Add({&uplink, 0}, {uplink.fabric(), uplink.share().get(), uplink.id()}, record);
}

void IncomingLists::OnMessage(const PeerGateway& peer, const ListMessage& message,
                              ConstBytes record) {
  Add({&peer, message.request}, {peer.fabric().id, &peer, message.domain}, record);
}

bool IncomingLists::Add(const Key& key, const ListBudget::Holder& holder, ConstBytes record) {
  ListHeader header;
  if (record.size() > kMaxListRecordBytes || !weft::Take(record, header) ||
      std::max(header.source_strides, header.destination_strides) > kMaxListStrides) {
    return false;
  }
  if (header.first == 0) Begin(key, holder, header);
  // The first record may have found no room, or have gone to the previous gateway process.
  const auto found = lists_.find(key);
  if (found == lists_.end() || Continue(found->second, header, record)) return true;
  lists_.erase(found);
  return false;
}

void IncomingLists::Begin(const Key& key, const ListBudget::Holder& holder,
                          const ListHeader& header) {
  lists_.erase(key);
  const uint64_t strides = header.source_strides + header.destination_strides;
  const uint64_t bytes = kListOverhead + strides * sizeof(RangeList::Entry);
  if (!budget_.TryTake(holder, bytes)) return;
  auto lists = std::make_shared<CopyLists>(budget_, holder, bytes);
  lists->source.Reserve(header.source_strides);
  lists->destination.Reserve(header.destination_strides);
  lists_[key] = {std::move(lists), header};
}

bool IncomingLists::Continue(Arriving& arriving, const ListHeader& header, ConstBytes strides) {
  ListHeader& next = arriving.next;
  const size_t count = strides.size() / sizeof(Stride);
  if (!std::ranges::equal(AsBytes(header), AsBytes(next)) ||
      next.first + count > next.source_strides + next.destination_strides) {
    return false;
  }
  const size_t of_source =
      std::min<size_t>(count, next.source_strides - std::min(next.first, next.source_strides));
  next.first += count;
  return DecodeStrides(strides, of_source, arriving.lists->source) &&
         DecodeStrides(strides, count - of_source, arriving.lists->destination) && strides.empty();
}

CopyListsPtr IncomingLists::Take(const Key& key) {
  const auto taken = lists_.extract(key);
  return !taken.empty() && taken.mapped().complete() ? taken.mapped().lists : nullptr;
}

const CopyLists* IncomingLists::Find(const PeerGateway& peer, RequestId request) const {
  const auto found = lists_.find({&peer, request});
  return found != lists_.end() && found->second.complete() ? found->second.lists.get() : nullptr;
}

void IncomingLists::DropAllOf(const void* sender) {
  lists_.erase(lists_.lower_bound({sender, 0}), lists_.upper_bound({sender, UINT64_MAX}));
}

}  // namespace weft::gateway
