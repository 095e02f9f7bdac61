#include "weft/domain.h"

#include <cstdlib>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/client/handles.h"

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

}  // namespace

Result<Domain> Domain::Attach(const AttachOptions& options) {
  AttachOptions filled = options;
  filled.socket = Setting(options.socket, "WEFT_SOCKET", "/run/weft/weft.sock");
  filled.domain = Setting(options.domain, "WEFT_DOMAIN", "default/default");
  filled.token_file = Setting(options.token_file, "WEFT_TOKEN_FILE", "");
  WEFT_ASSIGN_OR_RETURN(auto attachment, internal::Attachment::Create(filled));
  return Domain(std::move(attachment));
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

Result<Endpoint> Domain::CreateEndpoint(const EndpointOptions& options) {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  const attach::OpenEndpoint request{.mode = attach::OpenEndpoint::Mode::kCreate,
                                     .name = options.name,
                                     .capabilities = options.capabilities,
                                     .send_queue_size = options.send_queue_size,
                                     .receive_queue_size = options.receive_queue_size};
  WEFT_ASSIGN_OR_RETURN(auto state, internal::EndpointState::Open(attachment_, request));
  return Endpoint(std::move(state));
}

Result<Endpoint> Domain::OpenEndpoint(std::string_view name, const EndpointOptions& /*options*/) {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  // "F/D/E" is as good as "E" when F/D is this domain.
  if (const std::string prefix = this->name() + "/"; name.starts_with(prefix)) {
    name.remove_prefix(prefix.size());
  }
  const attach::OpenEndpoint request{.mode = attach::OpenEndpoint::Mode::kProvisioned,
                                     .name = std::string(name)};
  WEFT_ASSIGN_OR_RETURN(auto state, internal::EndpointState::Open(attachment_, request));
  return Endpoint(std::move(state));
}

Result<Region> Domain::CreateRegion(size_t size, const RegionOptions& options) {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  WEFT_ASSIGN_OR_RETURN(auto state, internal::RegionState::Create(attachment_, size, options));
  return Region(std::move(state));
}

Result<Region> Domain::OpenRegion(std::string_view name) {
  if (!IsOpen(attachment_)) return NotOpen("domain");
  WEFT_ASSIGN_OR_RETURN(auto state, internal::RegionState::Open(attachment_, name));
  return Region(std::move(state));
}

Status Domain::Close() {
  if (IsOpen(attachment_) && attachment_.use_count() > 1) {
    return {ErrorCode::kBusy, Concat(name(), " still has ", attachment_.use_count() - 1,
                                     " endpoints or regions open; close them first")};
  }
  Drop(attachment_);
  return {};
}

}  // namespace weft
