// Calls one gateway, by the name of a method of GatewayService or else by "SERVICE/METHOD". No
// other part of weftctl sees gRPC.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "service/security/tls_identity.h"
#include "service/text/annotate.h"
#include "service/text/host_port.h"

namespace google::protobuf {
class Message;
}
namespace grpc {
class Channel;
}

namespace weft::ctl {

using Message = google::protobuf::Message;
using text::Annotate;

// What may end a wait for the gateway, besides its answer.
enum class Until : uint8_t { kTimeout, kInterrupt, kTimeoutOrInterrupt };

// One call. Once Write or Read has returned false, Finish says why. Destruction cancels the call.
class ClientCall {
 public:
  virtual ~ClientCall() = default;
  virtual bool Write(const Message& request) = 0;
  virtual void CloseWrites() = 0;
  virtual bool Read(Message& response) = 0;
  virtual absl::Status Finish() = 0;
  virtual void set_until(Until until) = 0;

  // Ends a call that has a single response.
  absl::Status Conclude(Message& response);
};

// Says where a gateway is, and which credentials to show it.
struct GatewayContact {
  text::HostPort address;
  security::TlsPem tls;     // Without a CA, calls are plaintext.
  std::string server_name;  // If this is empty, the address's host is used.
  std::string token;        // A token is sent only over TLS.
  // --gateways gives these hosts. Every address of each is meant, and `address` is the first host.
  std::vector<text::HostPort> fleet;
};

class GatewayClient {
 public:
  // `timeout` bounds each wait, not a whole stream, and 0 means none. Connects on the first call.
  GatewayClient(const GatewayContact& contact, std::chrono::nanoseconds timeout);

  std::unique_ptr<ClientCall> Open(const std::string& method, Until until = Until::kTimeout);
  // Calls a method that takes one request and streams its responses.
  std::unique_ptr<ClientCall> Subscribe(const std::string& method, const Message& request);
  absl::Status Call(const std::string& method, const Message& request, Message& response,
                    Until until = Until::kTimeout);

  // Lengthens the timeout, for calls that are meant to take long.
  void ExtendTimeout(std::chrono::nanoseconds more) {
    if (timeout_.count() > 0)
      timeout_ += std::min(more, std::chrono::nanoseconds::max() - timeout_);
  }

  const std::string& address() const { return address_; }
  bool was_called() const { return was_called_; }

 private:
  class GrpcStream;

  std::string address_;
  bool uses_tls_;
  std::string token_;
  std::chrono::nanoseconds timeout_;
  std::shared_ptr<grpc::Channel> channel_;
  bool was_called_ = false;
};

}  // namespace weft::ctl
