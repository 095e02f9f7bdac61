#include "service/text/small_file.h"

#include <fstream>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/text/quote.h"

namespace weft::text {
namespace {

constexpr size_t kSecretFileBytesMax = 4096;

absl::Status WrongSize(const std::string& path, size_t most_bytes) {
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(path), " must hold 1 to ", most_bytes, " bytes of text"));
}

}  // namespace

absl::StatusOr<std::string> ReadSmallFile(const std::string& path, size_t most_bytes) {
  std::ifstream file(path == "-" ? "/dev/stdin" : path, std::ios::binary);
  std::string content(most_bytes + 1, '\0');
  if (!file || file.read(content.data(), std::ssize(content)).bad()) {
    const std::string cause = std::generic_category().message(errno);
    return absl::InvalidArgumentError(absl::StrCat("cannot read ", Quote(path), ": ", cause));
  }
  const auto size = static_cast<size_t>(file.gcount());
  if (size == 0 || size > most_bytes) return WrongSize(path, most_bytes);
  return content.substr(0, size);
}

absl::StatusOr<std::string> ReadSecretFile(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(std::string secret, ReadSmallFile(path, kSecretFileBytesMax));
  if (secret.starts_with("\xef\xbb\xbf")) secret.erase(0, 3);
  absl::StripAsciiWhitespace(&secret);
  if (secret.empty()) return WrongSize(path, kSecretFileBytesMax);
  return secret;
}

}  // namespace weft::text
