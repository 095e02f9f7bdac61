#include "weft/domain.h"

#include <cstdlib>
#include <filesystem>
#include <new>
#include <system_error>
#include <thread>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/library/client/handles.h"

namespace weft {
namespace {

using internal::Drop;
using internal::IsOpen;
using internal::NotOpen;

std::string Setting(const std::string& given, const char* variable, const char* fallback) {
  if (!given.empty()) return given;
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? value : fallback;
}

// The path is opened again for each gateway, by when the program may be in another directory.
std::string Anchored(const std::string& path) {
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(path, error);
  return error ? path : absolute.string();
}

// It is made while there is memory for it, and is never destroyed.
const Status& NoMemory() {
  static const Status* const kStatus = new Status(SystemError("allocating memory", ENOMEM));
  return *kStatus;
}

// The transport that a provider's name asks for: kNone for "weft", which takes any.
Result<Transport> TransportOf(std::string_view provider) {
  if (provider == "weft") return Transport::kNone;
  for (const Transport transport :
       {Transport::kShm, Transport::kUdp, Transport::kEfa, Transport::kVerbs}) {
    if (provider == TransportName(transport)) return transport;
  }
  return Status(ErrorCode::kNotSupported, Concat("no provider is called \"", provider,
                                                 "\"; choose weft, shm, efa, verbs or udp"));
}

Status CheckQueueSize(size_t size) {
  constexpr size_t kMost = size_t{1} << 24;
  if (size != 0 && size <= kMost) return {};
  return {ErrorCode::kInvalidArgument, Concat("a queue has 1 to ", kMost, " entries, not ", size)};
}

}  // namespace

Result<Domain> Domain::Attach(const AttachOptions& options) try {
  NoMemory();
  if (options.version == 0 || options.version > kApiVersion) {
    return Status(ErrorCode::kNotSupported,
                  Concat("the program asks for API version ", options.version,
                         ", and this library has versions 1 to ", kApiVersion));
  }
  WEFT_ASSIGN_OR_RETURN(const Transport needed, TransportOf(options.provider));
  AttachOptions filled = options;
  filled.socket = Anchored(Setting(options.socket, "WEFT_SOCKET", "/run/weft/weft.sock"));
  filled.domain = Setting(options.domain, "WEFT_DOMAIN", "default/default");
  filled.token_file = Anchored(Setting(options.token_file, "WEFT_TOKEN_FILE", ""));
  WEFT_ASSIGN_OR_RETURN(auto attachment, internal::Attachment::Create(filled));
  if (needed != Transport::kNone &&
      (attachment->welcome().transports >> static_cast<int>(needed) & 1) == 0) {
    return Status(ErrorCode::kNotSupported,
                  Concat("the provider \"", options.provider, "\" is not open to ", filled.domain,
                         ": this node lacks it, or the fabric's transport policy leaves it out"));
  }
  return Domain(std::move(attachment));
} catch (const std::bad_alloc&) {
  return NoMemory();
}

Domain::Domain() = default;
Domain::Domain(std::shared_ptr<internal::Attachment> attachment)
    : attachment_(std::move(attachment)) {}
Domain::Domain(Domain&&) noexcept = default;
Domain::~Domain() { Drop(attachment_); }

Domain& Domain::operator=(Domain&& other) noexcept {
  Domain old(std::move(other));
  std::swap(attachment_, old.attachment_);
  return *this;
}

const std::string& Domain::name() const {
  return attachment_ != nullptr ? attachment_->domain() : internal::NoName();
}

Result<Endpoint> Domain::CreateEndpoint(const EndpointOptions& options) try {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  const attach::OpenEndpoint request{.mode = attach::OpenEndpoint::Mode::kCreate,
                                     .name = options.name,
                                     .capabilities = options.capabilities,
                                     .send_queue_size = options.send_queue_size,
                                     .receive_queue_size = options.receive_queue_size};
  WEFT_ASSIGN_OR_RETURN(auto state, internal::EndpointState::Open(attachment_, request, options));
  return Endpoint(std::move(state));
} catch (const std::bad_alloc&) {
  return NoMemory();
}

Result<Endpoint> Domain::OpenEndpoint(std::string_view name, const EndpointOptions& options) try {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  // "F/D/E" is as good as "E" when F/D is this domain.
  if (const std::string prefix = this->name() + "/"; name.starts_with(prefix)) {
    name.remove_prefix(prefix.size());
  }
  const attach::OpenEndpoint request{.mode = attach::OpenEndpoint::Mode::kProvisioned,
                                     .name = std::string(name)};
  WEFT_ASSIGN_OR_RETURN(auto state, internal::EndpointState::Open(attachment_, request, options));
  return Endpoint(std::move(state));
} catch (const std::bad_alloc&) {
  return NoMemory();
}

Result<Address> Domain::Resolve(std::string_view name, Timeout timeout) try {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  Address address;
  const auto accept = [&](const attach::Resolve::Reply& found) {
    address = found.address.ToPublic();
    return Status();
  };
  const auto pause = [](Duration rest) {
    std::this_thread::sleep_for(rest);
    return Status();
  };
  WEFT_RETURN_IF_ERROR(internal::AwaitEndpoint(*attachment_, name, timeout, accept, pause));
  return address;
} catch (const std::bad_alloc&) {
  return NoMemory();
}

Result<CompletionQueue> Domain::CreateQueue(const QueueOptions& options) try {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  WEFT_RETURN_IF_ERROR(CheckQueueSize(options.size));
  auto state = std::make_shared<internal::QueueState>(attachment_, options.size);
  // Now, because Interrupt may come from any thread.
  WEFT_RETURN_IF_ERROR(state->alarm().Open());
  return CompletionQueue(std::move(state));
} catch (const std::bad_alloc&) {
  return NoMemory();
}

Result<CompletionCounter> Domain::CreateCounter() try {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  return CompletionCounter(std::make_shared<internal::CounterState>(attachment_));
} catch (const std::bad_alloc&) {
  return NoMemory();
}

Result<EventQueue> Domain::CreateEventQueue(const EventQueueOptions& options) try {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  WEFT_RETURN_IF_ERROR(CheckQueueSize(options.size));
  return EventQueue(std::make_shared<internal::EventQueueState>(attachment_, options));
} catch (const std::bad_alloc&) {
  return NoMemory();
}

Result<AddressVector> Domain::CreateAddressVector() try {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  return AddressVector(std::make_shared<internal::AddressVectorState>(attachment_));
} catch (const std::bad_alloc&) {
  return NoMemory();
}

Result<Registration> Domain::Register(Buffer memory, const RegistrationOptions& options) try {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  WEFT_ASSIGN_OR_RETURN(auto added,
                        attachment_->registrations().Add({memory.data(), memory.size()}, options));
  return Registration(std::make_unique<internal::RegistrationState>(attachment_, std::move(added)));
} catch (const std::bad_alloc&) {
  return NoMemory();
}

Result<Region> Domain::CreateRegion(size_t size, const RegionOptions& options) try {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  WEFT_ASSIGN_OR_RETURN(auto state, internal::RegionState::Create(attachment_, size, options));
  return Region(std::move(state));
} catch (const std::bad_alloc&) {
  return NoMemory();
}

Result<Region> Domain::DraftRegion(size_t size, const DraftOptions& options) try {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  WEFT_ASSIGN_OR_RETURN(auto state, internal::RegionState::Draft(attachment_, size, options));
  return Region(std::move(state));
} catch (const std::bad_alloc&) {
  return NoMemory();
}

Result<Region> Domain::OpenRegion(std::string_view name) try {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  WEFT_ASSIGN_OR_RETURN(auto state, internal::RegionState::Open(attachment_, name));
  return Region(std::move(state));
} catch (const std::bad_alloc&) {
  return NoMemory();
}

Status Domain::Close() {
  if (IsOpen(attachment_) && attachment_.use_count() > 1) {
    return {ErrorCode::kBusy,
            Concat(name(), " still has ", attachment_.use_count() - 1,
                   " endpoints, regions or other objects open; close them first")};
  }
  Drop(attachment_);
  return {};
}

}  // namespace weft
