#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "service/resources/model/resource_types.h"
#include "weft/status.h"

namespace weft::attach {

// Signs and checks the tickets with which clients resume their attachments:
//
//   u8 version | u64 attachment | HMAC-SHA256(key, version | attachment | domain)
class TicketSigner {
 public:
  // Reads the key, or makes one if the file does not exist.
  static Result<TicketSigner> Open(const std::filesystem::path& key_file);

  std::string Sign(AttachmentId id, std::string_view domain) const;

  // Returns the attachment, if this key signed `ticket` for `domain`.
  std::optional<AttachmentId> Verify(std::string_view ticket, std::string_view domain) const;

 private:
  explicit TicketSigner(std::string key) : key_(std::move(key)) {}

  std::string key_;
};

}  // namespace weft::attach
