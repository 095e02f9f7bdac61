#include "service/devices/sysfs.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "dataplane/base/unique_fd.h"

namespace weft::devices {
namespace {

constexpr ssize_t kMaxValueBytes = 256;

// The name becomes a label, where invalid UTF-8 would spoil the whole scrape.
bool IsPlainName(const std::string& name) { return std::ranges::all_of(name, absl::ascii_isgraph); }

void ReadCountersIn(const std::string& parent, const std::string& port, HardwareCounters& out) {
  const std::string directory = parent + "/hw_counters/";
  for (const std::string& name : ListDirectory(directory)) {
    // This file is no counter: it says how long the kernel caches the others.
    if (name == "lifespan") continue;
    const std::optional<uint64_t> value = ReadNumber(directory + name);
    if (value && IsPlainName(name)) {
      out.counters.push_back({.port = port, .name = name, .value = *value});
    } else {
      ++out.unreadable;
    }
  }
}

}  // namespace

std::vector<std::string> ListDirectory(const std::string& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator each(directory, error), end; !error && each != end;
       each.increment(error)) {
    names.push_back(each->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::optional<std::string> ReadValue(const std::string& file) {
  const UniqueFd fd(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd.valid()) return std::nullopt;
  char text[kMaxValueBytes + 1];
  const ssize_t size = read(fd.get(), text, sizeof text);
  if (size < 0 || size > kMaxValueBytes) return std::nullopt;
  return std::string(absl::StripAsciiWhitespace(absl::string_view(text, size)));
}

std::optional<uint64_t> ReadNumber(const std::string& file) {
  const std::string text = ReadValue(file).value_or("");
  const char* const end = text.data() + text.size();
  uint64_t number = 0;
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc() || stop != end) return std::nullopt;
  return number;
}

HardwareCounters ReadHardwareCounters(const std::string& sysfs_path) {
  HardwareCounters found;
  ReadCountersIn(sysfs_path, "", found);
  for (const std::string& port : ListDirectory(sysfs_path + "/ports")) {
    if (IsPlainName(port)) ReadCountersIn(absl::StrCat(sysfs_path, "/ports/", port), port, found);
  }
  return found;
}

}  // namespace weft::devices
