#include "service/text/pod_name.h"

#include <cstddef>

namespace weft {
namespace {

constexpr size_t kNamespaceBytesMax = 63;
constexpr size_t kNameBytesMax = 253;

bool IsDnsName(std::string_view text, size_t most_bytes) {
  return !text.empty() && text.size() <= most_bytes &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == std::string_view::npos;
}

}  // namespace

std::optional<PodName> PodName::Parse(std::string_view text) {
  const size_t slash = text.find('/');
  if (slash == std::string_view::npos) return std::nullopt;
  const std::string_view name_space = text.substr(0, slash);
  const std::string_view name = text.substr(slash + 1);
  if (!IsDnsName(name_space, kNamespaceBytesMax) || !IsDnsName(name, kNameBytesMax)) {
    return std::nullopt;
  }
  return PodName{std::string(name_space), std::string(name)};
}

}  // namespace weft
