#include "service/weftctl/gateway_client.h"

#include <google/protobuf/message.h>
#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include "absl/strings/str_cat.h"
#include "service/calls/answer_mark.h"
#include "service/text/quantity.h"
#include "service/weftctl/console.h"

namespace weft::ctl {
namespace {

constexpr int kConnectTimeoutMs = 10000;
constexpr int kResponseBytesMax = 64 << 20;

std::string PathOf(const std::string& method) {
  return (method.find('/') == std::string::npos ? "/weft.v1.GatewayService/" : "/weft.v1.") +
         method;
}

}  // namespace

// Uses the asynchronous API one step at a time, so that each step can time out or be interrupted.
class GatewayClient::GrpcStream : public ClientCall {
 public:
  GrpcStream(GatewayClient& gateway, const std::string& method, Until until)
      : gateway_(gateway), until_(until) {
    if (!gateway.token_.empty()) context_.AddMetadata("authorization", "Bearer " + gateway.token_);
    call_ = grpc::TemplatedGenericStub<Message, Message>(gateway.channel_)
                .PrepareCall(&context_, PathOf(method), &queue_);
    call_->StartCall(this);
    started_ = writable_ = Await();
  }

  ~GrpcStream() override {
    if (!finished_) {
      context_.TryCancel();
      GrpcStream::Finish().IgnoreError();
    }
    queue_.Shutdown();
    void* tag = nullptr;
    bool ok = false;
    while (queue_.Next(&tag, &ok)) {
    }
  }

  bool Write(const Message& request) override {
    if (!writable_) return false;
    call_->Write(request, this);
    return writable_ = Await();
  }

  void CloseWrites() override {
    if (!std::exchange(writable_, false)) return;
    call_->WritesDone(this);
    Await();
  }

  bool Read(Message& response) override {
    if (!started_) return false;
    call_->Read(&response, this);
    return Await();
  }

  absl::Status Finish() override {
    grpc::Status status;
    call_->Finish(&status, this);
    Await();
    finished_ = true;
    if (status.ok()) return absl::OkStatus();
    if (!given_up_.ok()) return given_up_;
    // gRPC cancels the calls that reach a gateway while it stops.
    if ((status.error_code() == grpc::UNAVAILABLE || status.error_code() == grpc::CANCELLED) &&
        context_.GetServerTrailingMetadata().count(calls::kAnswerMark) == 0) {
      return Unreachable(status.error_message());
    }
    if (status.error_code() == grpc::UNIMPLEMENTED && status.error_message().empty()) {
      return absl::UnimplementedError(absl::StrCat(
          gateway_.address_, " does not know this call: it is an older gateway, or none at all"));
    }
    if (status.error_code() == grpc::UNAUTHENTICATED) {
      return absl::UnauthenticatedError(status.error_message() +
                                        " (see --context, --cert and --token-file)");
    }
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }

  void set_until(Until until) override { until_ = until; }

 private:
  absl::Status Unreachable(const std::string& detail) const {
    if (started_) {
      return absl::UnavailableError(
          absl::StrCat("lost the gateway at ", gateway_.address_, ": ", detail));
    }
    // gRPC puts the cause last, after the layers that it passed through.
    const size_t last = detail.rfind(": ");
    return absl::UnavailableError(absl::StrCat(
        "cannot reach a gateway at ", gateway_.address_, ": ",
        last == std::string::npos ? detail : detail.substr(last + 2), ". ", Advice(detail)));
  }

  const char* Advice(const std::string& detail) const {
    const auto says = [&](const char* words) { return detail.find(words) != std::string::npos; };
    if (says("not in peer certificate")) return "Give a name that it has with --server-name";
    if (says("verify failed")) return "Check --ca, and that the gateway's certificate is in date";
    if (says("wrong version number"))
      return "It may serve plaintext: try --context none, and no --ca";
    if (says("Socket closed") || says("reset by peer") || says("Broken pipe") || says("andshake")) {
      return gateway_.uses_tls_
                 ? "It may not trust your certificate, not use TLS, or be at its --max-connections"
                 : "It may use TLS, which needs --context or --ca, or be at its --max-connections";
    }
    return "Start weftd, or name another gateway with --gateway or WEFT_GATEWAY";
  }

  absl::Status ReasonToGiveUp(std::chrono::nanoseconds waited) const {
    if (until_ != Until::kInterrupt && gateway_.timeout_.count() > 0 &&
        waited >= gateway_.timeout_) {
      return absl::DeadlineExceededError(
          absl::StrCat("the gateway at ", gateway_.address_, " did not answer within ",
                       text::FormatDuration(gateway_.timeout_), " (see --timeout)"));
    }
    return until_ == Until::kTimeout ? absl::OkStatus() : CheckInterrupt();
  }

  bool Await() {
    const auto start = std::chrono::steady_clock::now();
    void* tag = nullptr;
    bool ok = false;
    while (queue_.AsyncNext(&tag, &ok, std::chrono::system_clock::now() + kInterruptCheckPeriod) ==
           grpc::CompletionQueue::TIMEOUT) {
      given_up_.Update(ReasonToGiveUp(std::chrono::steady_clock::now() - start));
      if (!given_up_.ok()) context_.TryCancel();
    }
    return ok;
  }

  GatewayClient& gateway_;
  Until until_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<Message, Message>> call_;
  absl::Status given_up_;
  bool started_ = false;
  bool writable_ = false;
  bool finished_ = false;
};

absl::Status ClientCall::Conclude(Message& response) {
  CloseWrites();
  const bool answered = Read(response);
  absl::Status status = Finish();
  if (status.ok() && !answered) return absl::InternalError("the gateway's answer was unreadable");
  return status;
}

GatewayClient::GatewayClient(const GatewayContact& contact, std::chrono::nanoseconds timeout)
    : address_(contact.address.ToString()),
      uses_tls_(!contact.tls.ca.empty()),
      token_(contact.token),
      timeout_(timeout) {
  // gRPC would print its own account of a failed handshake before ours.
  if (std::getenv("GRPC_VERBOSITY") == nullptr) gpr_set_log_function([](gpr_log_func_args*) {});
  grpc::ChannelArguments arguments;
  // A proxy set for the web has no way into a cluster's nodes, least of all to loopback.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // Despite its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kConnectTimeoutMs);
  arguments.SetMaxReceiveMessageSize(kResponseBytesMax);
  if (!contact.server_name.empty()) arguments.SetSslTargetNameOverride(contact.server_name);
  const security::TlsPem& tls = contact.tls;
  const auto credentials = uses_tls_ ? grpc::SslCredentials({tls.ca, tls.key, tls.certificate})
                                     : grpc::InsecureChannelCredentials();
  channel_ = grpc::CreateCustomChannel("dns:///" + address_, credentials, arguments);
}

std::unique_ptr<ClientCall> GatewayClient::Open(const std::string& method, Until until) {
  was_called_ = true;
  return std::make_unique<GrpcStream>(*this, method, until);
}

std::unique_ptr<ClientCall> GatewayClient::Subscribe(const std::string& method,
                                                     const Message& request) {
  std::unique_ptr<ClientCall> stream = Open(method);
  stream->Write(request);
  stream->CloseWrites();
  return stream;
}

absl::Status GatewayClient::Call(const std::string& method, const Message& request,
                                 Message& response, Until until) {
  const std::unique_ptr<ClientCall> stream = Open(method, until);
  stream->Write(request);
  return stream->Conclude(response);
}

}  // namespace weft::ctl
