#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "dataplane/base/log_limiter.h"
#include "dataplane/formats/attach_protocol.h"
#include "dataplane/library/channel/mailbox.h"
#include "dataplane/library/client/gateway_socket.h"
#include "dataplane/library/client/neighbours.h"

namespace weft::internal {

// Gets an attachment's endpoints their pairs, and posts what comes of it to their mailboxes. Its
// owner serialises calls.
//
// One request is out at a time, and takes as many pairs as have gathered. So a job that connects
// all to all needs few trips through the gateway.
class Introductions {
 public:
  struct Endpoint {
    std::string_view name;
    Mailbox* mailbox = nullptr;  // Null if it has closed.
  };

  Introductions(const std::string& domain, GatewaySocket& socket,
                std::function<Endpoint(EndpointId)> find)
      : domain_(domain), socket_(socket), find_(std::move(find)) {}
  Status Open() { return neighbours_.Open(); }

  // The request may be lost, so an endpoint repeats it for as long as it has no pair.
  void Ask(attach::PairIds pair);
  void OnIntroduction(const attach::Introduction& introduction, std::span<PrivateFd> fds);
  void OnDeclined(const attach::Declined& declined);
  // Call this once the socket has been disconnected.
  void ForgetGateway();

  // This turns readable when a peer has ended, whether or not there is a gateway.
  int fd() const { return neighbours_.fd(); }
  void TellOfEnds();

 private:
  void SendRequest();
  void OnAnswer(std::span<const attach::PairIds> pairs,
                const Result<Answer<attach::Introduce>>& answer);

  const std::string& domain_;
  GatewaySocket& socket_;
  const std::function<Endpoint(EndpointId)> find_;
  Neighbours neighbours_;
  std::set<attach::PairIds> wanted_;
  std::deque<attach::PairIds> unasked_;  // It may also hold some that are wanted no more.
  bool asking_ = false;
  uint64_t heard_ = 0;  // Introductions from this gateway process.
  LogLimiter warnings_{std::chrono::seconds(30), 1};
};

}  // namespace weft::internal
