// What the metrics port answers: /metrics, /healthz and /readyz.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "service/security/evidence.h"

namespace prometheus {
class Collectable;
}  // namespace prometheus

namespace weft::metrics {

struct HttpPage {
  unsigned code = 200;
  std::string body;
  const char* type = "text/plain; charset=utf-8";
};

// A request for /metrics that may be answered.
struct Scrape {
  std::string fabric;  // The caller sees only this fabric's series, or all if it is empty.
};

// Thread-safe.
class Pages {
 public:
  // Says why the probe fails, or nothing if it passes. It must not block.
  using Probe = std::function<std::string()>;

  // With `credentials`, which must outlive this, /metrics is for their users alone.
  Pages(Probe liveness, Probe readiness, const security::Credentials* credentials = nullptr)
      : liveness_(std::move(liveness)),
        readiness_(std::move(readiness)),
        credentials_(credentials) {}

  const security::Credentials* credentials() const { return credentials_; }

  // Without a source, /metrics answers 503. Returns once no scrape uses the former one.
  void SetSource(const prometheus::Collectable* source);

  // Never blocks. `evidence` is missing if the request did not come over TLS.
  std::variant<HttpPage, Scrape> Route(std::string_view target,
                                       const std::optional<security::Evidence>& evidence) const;
  // Waits for the parts of the gateway that it reads.
  HttpPage Collect(const Scrape& scrape);

 private:
  const Probe liveness_;
  const Probe readiness_;
  const security::Credentials* const credentials_;
  std::mutex source_mutex_;
  const prometheus::Collectable* source_ = nullptr;
};

}  // namespace weft::metrics
