#include "service/attach/ticket.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <cstring>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/unique_fd.h"

namespace weft::attach {
namespace {

constexpr char kTicketVersion = 1;
constexpr std::string_view kKeyFileMagic = "weft ticket key ";
constexpr std::string_view kKeyFileHeader = "weft ticket key 1\n";
constexpr size_t kKeyBytes = 32;

Result<std::string> ReadKeyFile(const std::string& path) {
  const std::string what = "reading " + path;
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return SystemError(what);
  char bytes[kKeyFileHeader.size() + kKeyBytes + 1];
  const ssize_t size = read(fd.get(), bytes, sizeof bytes);
  if (size < 0) return SystemError(what);
  return std::string(bytes, size);
}

// The file appears whole or not at all.
Status WriteKeyFile(const std::string& path, const std::string& bytes) {
  const std::string what = "writing " + path;
  const std::string draft = path + ".new";
  const UniqueFd fd(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!fd.valid()) return SystemError(what);
  errno = ENOSPC;  // A short write sets no errno, and means that the disk is full.
  if (write(fd.get(), bytes.data(), bytes.size()) == std::ssize(bytes) &&
      fdatasync(fd.get()) == 0 && rename(draft.c_str(), path.c_str()) == 0) {
    return {};
  }
  Status failure = SystemError(what);
  unlink(draft.c_str());
  return failure;
}

}  // namespace

Result<TicketSigner> TicketSigner::Open(const std::filesystem::path& key_file) {
  const Result<std::string> stored = ReadKeyFile(key_file);
  if (stored.ok()) {
    if (stored->starts_with(kKeyFileMagic) && stored->size() > kKeyFileHeader.size() &&
        !stored->starts_with(kKeyFileHeader)) {
      return Status(ErrorCode::kNotSupported,
                    key_file.string() + " has a newer format: run the newer release");
    }
    if (stored->size() != kKeyFileHeader.size() + kKeyBytes ||
        !stored->starts_with(kKeyFileHeader)) {
      return Status(ErrorCode::kDataLoss,
                    key_file.string() +
                        " is damaged: delete it, then restart the programs that were attached");
    }
    return TicketSigner(stored->substr(kKeyFileHeader.size()));
  }
  if (stored.status().code() != ErrorCode::kNotFound) return stored.status();

  std::string key(kKeyBytes, '\0');
  if (RAND_bytes(reinterpret_cast<unsigned char*>(key.data()), kKeyBytes) != 1) {
    return Status(ErrorCode::kInternal, "OpenSSL could not draw a random key for tickets");
  }
  WEFT_RETURN_IF_ERROR(WriteKeyFile(key_file, std::string(kKeyFileHeader) + key));
  return TicketSigner(std::move(key));
}

std::string TicketSigner::Sign(AttachmentId id, std::string_view domain) const {
  std::string ticket(1, kTicketVersion);
  ticket.append(reinterpret_cast<const char*>(&id), sizeof id);
  const std::string covered = ticket + std::string(domain);
  unsigned char signature[EVP_MAX_MD_SIZE];
  unsigned size = 0;
  WEFT_CHECK(HMAC(EVP_sha256(), key_.data(), static_cast<int>(key_.size()),
                  reinterpret_cast<const unsigned char*>(covered.data()), covered.size(), signature,
                  &size) != nullptr);
  return ticket.append(reinterpret_cast<const char*>(signature), size);
}

std::optional<AttachmentId> TicketSigner::Verify(std::string_view ticket,
                                                 std::string_view domain) const {
  AttachmentId id = 0;
  if (ticket.size() < sizeof kTicketVersion + sizeof id) return std::nullopt;
  std::memcpy(&id, ticket.data() + sizeof kTicketVersion, sizeof id);
  const std::string expected = Sign(id, domain);
  if (ticket.size() != expected.size() ||
      CRYPTO_memcmp(ticket.data(), expected.data(), expected.size()) != 0) {
    return std::nullopt;
  }
  return id;
}

}  // namespace weft::attach
