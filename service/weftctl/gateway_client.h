// Calls to one gateway, by the name of a method of GatewayService, or else by "SERVICE/METHOD". The
// only part that sees gRPC.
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

// Where a gateway is, and what to show it.
struct GatewayContact {
  text::HostPort address;
  security::TlsPem tls;     // With no CA: plaintext.
  std::string server_name;  // Empty: the address's host.
  std::string token;        // Only with TLS.
  // From --gateways: every address of each is meant, and `address` is the first of them.
  std::vector<text::HostPort> fleet;
};

class GatewayClient {
 public:
  // `timeout` bounds each wait, not a whole stream, and 0 means none. Connects on the first call.
  GatewayClient(const GatewayContact& contact, std::chrono::nanoseconds timeout);

  std::unique_ptr<ClientCall> Open(const std::string& method, Until until = Until::kTimeout);
  // For methods that take one request and stream their responses.
  std::unique_ptr<ClientCall> Subscribe(const std::string& method, const Message& request);
  absl::Status Call(const std::string& method, const Message& request, Message& response,
                    Until until = Until::kTimeout);

  // For calls that are meant to take long.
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
