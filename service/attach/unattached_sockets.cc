#include "service/attach/unattached_sockets.h"

#include <algorithm>

#include "service/resources/sharing/capacities.h"

namespace weft::attach {

void UnattachedSockets::Add(uint64_t token, std::shared_ptr<const Client> client) {
  const Result<uint32_t> user_id = client->socket.user_id();
  const Caller caller(client->origin.get(), user_id.ok() ? *user_id : 0);
  sockets_[token] = {caller, std::move(client)};
}

bool UnattachedSockets::IsFull() {
  const uint64_t capacity = DescriptorPlan::Current().unattached_sockets;
  if (sockets_.size() < capacity) return false;
  std::erase_if(sockets_, [](const auto& each) { return each.second.client->admitted.load(); });
  return sockets_.size() >= capacity;
}

std::optional<uint64_t> UnattachedSockets::ChooseToClose() const {
  std::map<Caller, size_t> counts;
  size_t most = 0;
  for (const auto& [token, socket] : sockets_) most = std::max(most, ++counts[socket.caller]);
  for (const auto& [token, socket] : sockets_) {
    // The order of these tests matters, since a client is admitted before it stops awaiting its
    // answer.
    const Client& client = *socket.client;
    if (counts[socket.caller] == most && !client.socket.AwaitsAnswer() && !client.admitted) {
      return token;
    }
  }
  return std::nullopt;
}

}  // namespace weft::attach
