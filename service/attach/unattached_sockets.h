#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "service/attach/client.h"

namespace weft::attach {

// Holds the clients that have not attached. They belong to no fabric yet, so they have a bound of
// their own, and are told apart by pod and user. Only the thread that reads the sockets uses it.
class UnattachedSockets {
 public:
  // Tokens must rise with time, because they tell which socket is the oldest.
  void Add(uint64_t token, std::shared_ptr<const Client> client);
  void Remove(uint64_t token) { sockets_.erase(token); }

  bool IsFull();
  // Chooses the socket to close to make room: the oldest that awaits no answer, of the caller who
  // has the most. Its program loses nothing, and a library would connect again.
  std::optional<uint64_t> ChooseToClose() const;

 private:
  using Caller = std::pair<const PodOrigin*, uint32_t>;
  struct Socket {
    Caller caller;
    std::shared_ptr<const Client> client;
  };

  std::map<uint64_t, Socket> sockets_;  // Some may have attached since they were added.
};

}  // namespace weft::attach
