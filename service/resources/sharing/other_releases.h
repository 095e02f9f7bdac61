// The gateways and libraries of other releases that were lately refused, or that refused us.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "dataplane/base/clock.h"

namespace weft {

// Thread-safe.
class OtherReleases {
 public:
  struct Gateway {
    std::string fabric;
    std::string address;  // "HOST:PORT", or only the IP of a caller that gave no address.
    std::string problem;
  };

  void NoteGateway(const Gateway& gateway);
  // A gateway at this "IP:PORT" has connected, so it has been upgraded.
  void ForgetGateway(const std::string& fabric, const std::string& address);
  void NoteLibrary(std::string problem);

  std::vector<Gateway> gateways() const;
  // What was wrong with the last one.
  std::optional<std::string> library() const;

 private:
  struct Sighting {
    std::string problem;
    Instant forget_at;
  };

  mutable std::mutex mutex_;
  std::map<std::string, std::map<std::string, Sighting>> gateways_;  // By fabric, then by address.
  Sighting library_;
};

}  // namespace weft
