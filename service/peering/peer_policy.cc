#include "service/peering/peer_policy.h"

#include <netdb.h>

#include <algorithm>
#include <memory>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/executor.h"
#include "dataplane/base/waiting.h"

namespace weft {
namespace {

using Addresses = std::vector<IpPort>;

constexpr Duration kStopCheckInterval = std::chrono::milliseconds(20);

absl::Status NotAllowed(const std::string& what) {
  return absl::PermissionDeniedError(absl::StrCat(
      what,
      " is outside the allow-list of the gateway that would dial it: an administrator can "
      "add it with weftd --allow-peer"));
}

Addresses AskResolver(const text::HostPort& gateway) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  Addresses addresses;
  if (getaddrinfo(gateway.host.c_str(), nullptr, &hints, &found) != 0) return addresses;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    if (std::optional<IpPort> address = IpPort::FromSockaddr(each->ai_addr)) {
      address->port = gateway.port;
      addresses.push_back(*address);
    }
  }
  freeaddrinfo(found);
  return addresses;
}

// getaddrinfo cannot be interrupted, so it gets a job that nobody has to wait for.
absl::StatusOr<Addresses> LookUp(const text::HostPort& gateway, Instant deadline,
                                 const std::function<bool()>& should_stop) {
  struct Answer {
    Latch came;
    Addresses addresses;
  };
  const auto answer = std::make_shared<Answer>();
  PostJob(this_job::tenant(), JobKind::kResolving, [gateway, awaited = std::weak_ptr(answer)] {
    const std::shared_ptr<Answer> wanted = awaited.lock();
    if (wanted == nullptr) return;
    wanted->addresses = AskResolver(gateway);
    wanted->came.Open();
  });
  while (!answer->came.Wait(Now() + kStopCheckInterval)) {
    if (Now() >= deadline || should_stop()) {
      return absl::UnavailableError("its name was not resolved in time");
    }
  }
  return std::move(answer->addresses);
}

}  // namespace

absl::Status PeerPolicy::CheckAddress(const IpPort& address) const {
  if (address == self || allowed.Allows(address)) return absl::OkStatus();
  return NotAllowed("the address " + address.ToString());
}

absl::StatusOr<std::string> PeerPolicy::TargetFor(const text::HostPort& gateway, Instant deadline,
                                                  const std::function<bool()>& should_stop) const {
  if (const std::optional<IpPort> address = IpPort::Parse(gateway.ToString())) {
    WEFT_RETURN_IF_ERROR(CheckAddress(*address));
    return TargetOf(*address);
  }
  if (allowed.allows_everything()) return "dns:///" + gateway.ToString();
  if (!allowed.MayLookUp(gateway.host)) return NotAllowed("the name " + gateway.host);
  WEFT_ASSIGN_OR_RETURN(Addresses addresses, LookUp(gateway, deadline, should_stop));
  if (addresses.empty()) return absl::UnavailableError("its name does not resolve");
  std::erase_if(addresses, [this](const IpPort& each) { return !CheckAddress(each).ok(); });
  if (addresses.empty()) return NotAllowed("every address of " + gateway.host);

  // A target holds addresses of one family.
  std::stable_partition(addresses.begin(), addresses.end(),
                        [](const IpPort& address) { return address.is_v4(); });
  std::string target = TargetOf(addresses[0]);
  for (size_t i = 1; i < addresses.size() && addresses[i].is_v4() == addresses[0].is_v4(); ++i) {
    absl::StrAppend(&target, ",", addresses[i].ToString());
  }
  return target;
}

std::string TargetOf(const IpPort& address) {
  return (address.is_v4() ? "ipv4:" : "ipv6:") + address.ToString();
}

}  // namespace weft
