#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "weft/address_vector.h"
#include "weft/buffer.h"
#include "weft/completion.h"
#include "weft/endpoint.h"
#include "weft/event.h"
#include "weft/region.h"
#include "weft/registration.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

namespace internal {
class Attachment;
}  // namespace internal

// The version rises with each release that adds to these headers.
inline constexpr uint32_t kApiVersion = 2;

enum class Progress : uint8_t {
  kManual = 0,  // Operations advance while the program polls or waits.
  // A thread also advances endpoints that the program leaves alone. This implies thread_safe.
  kThread = 1,
};

struct AttachOptions {
  // This is the gateway's attach socket. It defaults to $WEFT_SOCKET, or else /run/weft/weft.sock.
  std::string socket;
  // This is the domain, as "F/D". It defaults to $WEFT_DOMAIN, or else default/default.
  std::string domain;
  // This call, and each later one that needs the gateway, waits this long for it to be there.
  Timeout timeout = std::chrono::seconds(10);
  // This file holds the domain's attach token. It defaults to $WEFT_TOKEN_FILE, if that is set.
  std::string token_file;
  // This is "weft", or a transport that the program needs and the fabric must allow, such as "efa".
  std::string provider = "weft";
  // A library that is older than this version refuses to attach.
  uint32_t version = kApiVersion;
  // Whether any thread may call anything of this Domain at any time, at the cost of a lock.
  bool thread_safe = false;
  Progress progress = Progress::kManual;
};

// A program's attachment to one domain of its node's gateway. It survives restarts of the gateway.
// Any thread may use it.
class WEFT_API Domain {
 public:
  static Result<Domain> Attach(const AttachOptions& options = {});

  Domain();
  Domain(Domain&&) noexcept;
  Domain& operator=(Domain&&) noexcept;
  // Detaches once the last thing that it made has closed.
  ~Domain();

  // Returns "F/D".
  const std::string& name() const;

  // Makes an endpoint that is gone when it closes or the program ends.
  Result<Endpoint> CreateEndpoint(const EndpointOptions& options = {});
  // Attaches to an endpoint that was provisioned in this domain, or fails with kBusy if a program
  // has it open. It has its own name and queue sizes, and must have the capabilities that `options`
  // lists.
  Result<Endpoint> OpenEndpoint(std::string_view name, const EndpointOptions& options = {});
  // Returns the address of an endpoint, which is named and awaited as in Endpoint::Resolve.
  Result<Address> Resolve(std::string_view name,
                          Timeout timeout = Endpoint::kDefaultResolveTimeout);

  Result<CompletionQueue> CreateQueue(const QueueOptions& options = {});
  Result<CompletionCounter> CreateCounter();
  Result<EventQueue> CreateEventQueue(const EventQueueOptions& options = {});
  Result<AddressVector> CreateAddressVector();
  // Opens memory to peers. It takes no round trip, and pins nothing.
  Result<Registration> Register(Buffer memory, const RegistrationOptions& options = {});

  // Makes a zeroed region that is gone when it closes or the program ends.
  Result<Region> CreateRegion(size_t size, const RegionOptions& options = {});
  // Makes a zeroed region that nobody else sees until Region::Commit. It holds its name and counts
  // against quotas at once, and leaves nothing behind if it closes or the program ends before that.
  Result<Region> DraftRegion(size_t size, const DraftOptions& options = {});
  // Opens "R" in this domain, "F/D/R" on this node or "HOST:PORT/F/D/R" on another.
  Result<Region> OpenRegion(std::string_view name);

  // Detaches, or fails with kBusy while anything that the domain made is open.
  Status Close();

 private:
  explicit Domain(std::shared_ptr<internal::Attachment> attachment);

  std::shared_ptr<internal::Attachment> attachment_;
};

}  // namespace weft
