#include "service/text/small_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/unique_fd.h"
#include "service/text/quote.h"

namespace weft::text {
namespace {

constexpr size_t kSecretFileBytesMax = 4096;

absl::Status WrongSize(const std::string& path, size_t most_bytes) {
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(path), " must hold 1 to ", most_bytes, " bytes of text"));
}

}  // namespace

absl::StatusOr<std::string> ReadStartOfFile(const std::string& path, size_t most_bytes) {
  const auto unreadable = [&] {
    const std::string cause = std::generic_category().message(errno);
    return absl::InvalidArgumentError(absl::StrCat("cannot read ", Quote(path), ": ", cause));
  };
  const UniqueFd file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return unreadable();
  std::string content;
  std::array<char, 4096> buffer;
  while (content.size() < most_bytes) {
    const ssize_t count =
        read(file.get(), buffer.data(), std::min(buffer.size(), most_bytes - content.size()));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return unreadable();
    if (count > 0) content.append(buffer.data(), count);
  }
  return content;
}

absl::StatusOr<std::string> ReadSmallFile(const std::string& path, size_t most_bytes) {
  // Opened anew, a file on standard input can serve twice, as both certificate and key.
  WEFT_ASSIGN_OR_RETURN(std::string content,
                        ReadStartOfFile(path == "-" ? "/dev/stdin" : path, most_bytes + 1));
  if (content.empty() || content.size() > most_bytes) return WrongSize(path, most_bytes);
  return content;
}

absl::StatusOr<std::string> ReadSecretFile(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(std::string secret, ReadSmallFile(path, kSecretFileBytesMax));
  if (secret.starts_with("\xef\xbb\xbf")) secret.erase(0, 3);
  absl::StripAsciiWhitespace(&secret);
  if (secret.empty()) return WrongSize(path, kSecretFileBytesMax);
  return secret;
}

}  // namespace weft::text
