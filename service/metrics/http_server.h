#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "dataplane/base/ip_port.h"
#include "service/metrics/pages.h"

namespace weft::metrics {

// Serves Pages on one port. With credentials it speaks both HTTP and HTTPS there, since probes have
// no use for TLS and a scrape must not show its token without it.
class HttpServer {
 public:
  // `pages` must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const IpPort& address, Pages& pages);
  ~HttpServer();

  // The address has the port that was chosen, if 0 was asked for.
  IpPort address() const;

 private:
  class Impl;
  explicit HttpServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace weft::metrics
