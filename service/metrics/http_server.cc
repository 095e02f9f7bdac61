#include "service/metrics/http_server.h"

#include <civetweb.h>
#include <prometheus/collectable.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <future>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "dataplane/base/unique_fd.h"

namespace weft::metrics {
namespace {

constexpr std::string_view kPlainText = "text/plain; charset=utf-8";
constexpr std::string_view kExpositionFormat = "text/plain; version=0.0.4; charset=utf-8";

int Respond(mg_connection* connection, int code, std::string_view body,
            std::string_view type = kPlainText) {
  const std::string head =
      absl::StrCat("HTTP/1.1 ", code, " ", mg_get_response_code_text(connection, code),
                   "\r\nContent-Type: ", std::string(type), "\r\nContent-Length: ", body.size(),
                   "\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n");
  mg_write(connection, head.data(), head.size());
  if (std::string_view(mg_get_request_info(connection)->request_method) != "HEAD") {
    mg_write(connection, body.data(), body.size());
  }
  return code;
}

// Connects to our own listener, which wakes the thread that accepts.
void Knock(const IpPort& address) {
  sockaddr_storage target{};
  const socklen_t size = address.ToSockaddr(target);
  const UniqueFd fd(socket(target.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  static_cast<void>(connect(fd.get(), reinterpret_cast<sockaddr*>(&target), size));
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const IpPort& address) {
  std::unique_ptr<HttpServer> server(new HttpServer);
  // "+PORT" is CivetWeb's way to listen on every address of both families.
  const std::string ports = address.is_wildcard() && !address.is_v4()
                                ? absl::StrCat("+", address.port)
                                : address.ToString();
  const char* options[] = {"listening_ports",    ports.c_str(), "num_threads", "8",
                           "request_timeout_ms", "5000",        nullptr};
  mg_callbacks callbacks{};
  callbacks.begin_request = [](mg_connection* connection) {
    return static_cast<HttpServer*>(mg_get_request_info(connection)->user_data)->Answer(connection);
  };
  server->context_ = mg_start(&callbacks, server.get(), options);
  mg_server_port bound{};
  if (server->context_ == nullptr || mg_get_server_ports(server->context_, 1, &bound) != 1) {
    return absl::UnavailableError(absl::StrCat("cannot serve metrics on ", address.ToString(),
                                               ": choose another --metrics-listen"));
  }
  server->address_ = address;
  server->address_.port = bound.port;
  return server;
}

HttpServer::~HttpServer() {
  if (context_ == nullptr) return;
  // Left alone, CivetWeb takes up to two seconds to notice that it should stop.
  const std::future<void> stopped = std::async(std::launch::async, mg_stop, context_);
  while (stopped.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready) {
    Knock(address_);
  }
}

void HttpServer::SetSource(const prometheus::Collectable* source) {
  const std::lock_guard lock(source_mutex_);
  source_ = source;
}

int HttpServer::Answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const std::string_view method = request.request_method;
  const std::string_view path = request.local_uri != nullptr ? request.local_uri : "";
  if (method != "GET" && method != "HEAD") return Respond(connection, 405, "use GET\n");
  if (path == "/metrics") return AnswerScrape(connection);
  if (path == "/healthz") return Respond(connection, 200, "ok\n");
  if (path == "/readyz") {
    return ready_ ? Respond(connection, 200, "ok\n") : Respond(connection, 503, "not ready\n");
  }
  return Respond(connection, 404, "this port serves /metrics, /healthz and /readyz\n");
}

int HttpServer::AnswerScrape(mg_connection* connection) {
  std::unique_lock lock(source_mutex_);
  if (source_ == nullptr) {
    lock.unlock();
    return Respond(connection, 503, "not ready\n");
  }
  const std::vector<prometheus::MetricFamily> families = source_->Collect();
  lock.unlock();
  return Respond(connection, 200, prometheus::TextSerializer().Serialize(families),
                 kExpositionFormat);
}

}  // namespace weft::metrics
