// Moves a request's bytes, and makes the checks of the devices at both ends.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "tests/support/efa_model/mailbox.h"
#include "tests/support/efa_model/request.h"

namespace weft::efa_model {

class Delivery {
 public:
  explicit Delivery(Node& node) : node_(node) {}

  // The vendor error that the sender's own device finds, or kOk.
  uint32_t CheckLocally(const Request& request) const;
  // For a request that passed that check. Returns the outcome, or nothing if RDMA has more to move.
  std::optional<uint32_t> Attempt(Request& request);
  // Tosses a coin for whether a send that is about to fail arrives all the same.
  void MaybeSend(Request& request);
  // Copies a send's payload, and returns how much of it came from regions.
  uint64_t Gather(const Request& request, std::byte* out) const;

 private:
  struct Peer {
    OwnerId id = 0;
    std::shared_ptr<Mailbox> mailbox;
  };

  uint32_t CheckMemory(const Request& request) const;
  Mailbox* FindDestination(const Request& request);
  uint32_t Send(Request& request, Mailbox& mailbox);
  std::optional<uint32_t> MovePieces(Request& request, const Mailbox& mailbox);
  void CountTraffic(uint32_t from, uint32_t to, uint64_t bytes);

  Node& node_;
  std::map<std::pair<uint32_t, uint32_t>, Peer> peers_;  // By device and QPN.
};

}  // namespace weft::efa_model
