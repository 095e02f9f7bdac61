#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "dataplane/base/fork.h"
#include "dataplane/formats/attach_protocol.h"

namespace weft {

template <typename Request>
struct Answer {
  typename Request::Reply reply;
  std::vector<PrivateFd> fds;
  bool fds_lost = false;  // More were sent, and this process had no room for them.
};

// One connection to a gateway's attach socket, pairing replies with requests. It never blocks, and
// its owner serialises calls.
class GatewaySocket {
 public:
  using EventHandler = std::function<void(attach::Type, attach::Decoder&, std::vector<PrivateFd>)>;

  Status Connect(const std::string& path);
  // Requests that are unanswered get kGatewayUnavailable.
  void Disconnect();
  int fd() const { return socket_.get(); }

  // If this returns ok, `on_answer` is called once, with a Result<Answer<Request>>.
  template <typename Request, typename OnAnswer>
  Status Send(const Request& request, std::span<const int> fds, OnAnswer on_answer) {
    const uint32_t number = NextNumber();
    return SendBytes(
        number, attach::Encode(attach::Header{Request::kType, number}, request), fds,
        [on_answer](Status status, attach::Decoder& decoder, std::vector<PrivateFd>&& received,
                    bool lost) {
          Answer<Request> answer{.fds = std::move(received), .fds_lost = lost};
          if (status.ok() && !decoder.Read(answer.reply)) status = Malformed();
          using Answered = Result<Answer<Request>>;
          on_answer(status.ok() ? Answered(std::move(answer)) : Answered(std::move(status)));
        });
  }

  // Handles the packets that wait. False if the connection has ended.
  bool Receive(const EventHandler& on_event);

 private:
  using ReplyHandler =
      std::function<void(Status, attach::Decoder&, std::vector<PrivateFd>&&, bool)>;

  static Status Malformed();
  uint32_t NextNumber();
  Status SendBytes(uint32_t number, const std::string& bytes, std::span<const int> fds,
                   ReplyHandler handler);

  PrivateFd socket_;
  // Stands in for the socket between two gateways, lest the program take its last descriptor.
  PrivateFd spare_;
  uint32_t last_number_ = 0;
  std::unordered_map<uint32_t, ReplyHandler> unanswered_;
};

}  // namespace weft
