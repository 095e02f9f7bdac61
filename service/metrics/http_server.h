#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "dataplane/base/ip_port.h"

struct mg_connection;
struct mg_context;

namespace prometheus {
class Collectable;
}  // namespace prometheus

namespace weft::metrics {

// Serves /metrics, /healthz and /readyz. prometheus-cpp's own server has no place for the probes,
// so this puts its serializer on the HTTP library that it uses.
class HttpServer {
 public:
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const IpPort& address);
  ~HttpServer();

  // With the port that was chosen, if 0 was asked for.
  const IpPort& address() const { return address_; }

  void SetReady(bool ready) { ready_ = ready; }

  // Without a source, /metrics answers 503. Returns once no scrape uses the former one.
  void SetSource(const prometheus::Collectable* source);

 private:
  HttpServer() = default;

  int Answer(mg_connection* connection);
  int AnswerScrape(mg_connection* connection);

  mg_context* context_ = nullptr;
  IpPort address_;
  std::atomic<bool> ready_ = false;
  std::mutex source_mutex_;
  const prometheus::Collectable* source_ = nullptr;
};

}  // namespace weft::metrics
