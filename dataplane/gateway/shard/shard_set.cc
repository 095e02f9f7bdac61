#include "dataplane/gateway/shard/shard_set.h"

#include <linux/filter.h>

#include <cstddef>

#include "dataplane/transport/wire.h"

namespace weft::gateway {

Result<UdpLinks> OpenShardSockets(const UdpLinkOptions& options, const ShardMap& map) {
  const auto numbers = static_cast<uint32_t>(map.numbers());
  // This is ShardMap::IndexOf, for the lowest byte of the connection's id.
  sock_filter steering[] = {
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(wire::PacketHeader, connection_id)),
      BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, numbers),
      BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, static_cast<uint32_t>(map.shards())),
      BPF_STMT(BPF_ALU | BPF_DIV | BPF_K, numbers),
      BPF_STMT(BPF_RET | BPF_A, 0),
  };
  return UdpLink::OpenGroup(options, map.shards(), steering);
}

Status ShardSet::Start(Duration spin_time, const Placement& placement) {
  const ShardMap& map = shared_.map;
  if (map.shards() > 1) WEFT_RETURN_IF_ERROR(SiblingLink::OpenGroup(map.shards(), siblings_));
  for (size_t index = 0; index < map.shards(); ++index) {
    const ShardPlace place{own_address_, map, index,
                           siblings_.empty() ? nullptr : siblings_[index].get()};
    const int first = placement.NumaNodeOf(map.FirstOf(index));
    const int last = placement.NumaNodeOf(map.FirstOf(index + 1) - 1);
    WEFT_ASSIGN_OR_RETURN(auto thread, ShardThread::Start(*sockets_[index], place, shared_,
                                                          spin_time, first == last ? first : -1));
    threads_.push_back(std::move(thread));
  }
  return {};
}

std::vector<UdpLink*> ShardSet::socket_pointers() const {
  std::vector<UdpLink*> pointers;
  for (const auto& socket : sockets_) pointers.push_back(socket.get());
  return pointers;
}

PreparedPaths ShardSet::PathFor(const RouteAddress& route) const {
  const Path path{.link = siblings_[shared_.map.IndexOf(route.here)].get(),
                  .address = SiblingLink::AddressOf(shared_.map.IndexOf(route.there))};
  return std::make_shared<const Candidates>(
      Candidates{.list = {{.transport = Transport::kShm, .paths = {path}}}});
}

void ShardSet::ConnectSiblings(FabricId fabric, const RouteAddress& route) const {
  const RouteAddress back{route.gateway, route.here, route.there};
  const Result<HandshakeOffer> offer =
      Of(route.here).Call([&](Shard& shard) { return shard.OfferHandshake(fabric, route); });
  const Result<HandshakeAnswer> answer =
      Of(route.there).Call([&](Shard& shard) -> Result<HandshakeAnswer> {
        if (!offer.ok()) return offer.status();
        return shard.AnswerHandshake(Now(), fabric, back, *offer, PathFor(back));
      });
  Of(route.here).Call([&](Shard& shard) {
    if (!answer.ok())
      return shard.FailDial(Now(), fabric, route, answer.status(), /*refused=*/false);
    shard.FinishHandshake(Now(), fabric, route, *offer, *answer, PathFor(route));
  });
}

}  // namespace weft::gateway
