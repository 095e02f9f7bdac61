// A gateway for the attach target: the product's attach server, resource manager and poller, in a
// temporary directory. It has no gRPC and no dialler, so no name in an input causes any traffic.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "dataplane/base/unix_socket.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/region_layout.h"

namespace weft::fuzz {

// Open to all, with a quota, a provisioned endpoint "p" and a provisioned region "r".
inline constexpr char kOpenDomain[] = "f/d";
inline constexpr uint64_t kRegionBytes = 4 * kKiB;

// A program of a domain whose token no input has. It holds an endpoint "v" and a region "w".
struct Bystander {
  uint64_t attachment = 0;
  EndpointId endpoint = 0;
  RegionKey key = 0;
  UniqueFd memory;
};

class AttachGateway {
 public:
  AttachGateway();
  ~AttachGateway();

  // As a new process would, with what the old one stored.
  void Restart();
  UniqueFd Connect() const;

  // In f/locked, where the fabric may read its region, and in g/locked.
  const Bystander& neighbour() const { return bystanders_[0]; }
  const Bystander& stranger() const { return bystanders_[1]; }

  // It must hold neither a bystander's writing key nor its memory.
  void CheckNothingLeaks(const Packet& packet) const;
  // Once the clients have gone: all that they held comes back, and the bystanders have lost
  // nothing.
  void CheckAtRest() const;

 private:
  struct Process;

  void Provision() const;
  Bystander Settle(const std::string& domain) const;
  bool HoldsNothingOfClients() const;

  std::filesystem::path directory_;
  std::unique_ptr<Process> process_;
  std::vector<Bystander> bystanders_;
};

}  // namespace weft::fuzz
