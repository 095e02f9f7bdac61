#include "tests/support/exercise/reporter.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "absl/strings/str_format.h"

namespace weft::exercise {
namespace {

constexpr auto kReportInterval = std::chrono::milliseconds(50);
// Reading the clock costs as much as a small message, so it is read once in this many of those.
constexpr uint64_t kSmallOperationsPerClockRead = 16;
constexpr size_t kSmallOperationSize = 1024;

std::string Quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' ') {
      absl::StrAppendFormat(&quoted, "\\u%04x", c);
    } else {
      quoted += c;
    }
  }
  return quoted + '"';
}

bool InputArrives(int timeout_ms) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return poll(&input, 1, timeout_ms) >= 1;
}

}  // namespace

Event::Event(std::string_view kind) : fields_("\"event\":" + Quote(kind)) {}

Event& Event::Text(std::string_view key, std::string_view value) {
  absl::StrAppendFormat(&fields_, ",%s:%s", Quote(key), Quote(value));
  return *this;
}

Event& Event::Number(std::string_view key, double value) {
  absl::StrAppendFormat(&fields_, ",%s:%.16g", Quote(key), value);
  return *this;
}

void Event::Print() const {
  std::printf("{%s}\n", fields_.c_str());
  std::fflush(stdout);
}

void WaitForStop() {
  while (!InputArrives(-1) && errno == EINTR) {
  }
}

bool StopRequested() { return InputArrives(0); }

void Progress::Add(size_t bytes) {
  ++operations_;
  bytes_ += bytes;
  if (bytes <= kSmallOperationSize && operations_ % kSmallOperationsPerClockRead != 0) return;
  const Clock::time_point now = Clock::now();
  if (now - last_report_ < kReportInterval) return;
  last_report_ = now;
  stop_requested_ = StopRequested();
  Summary("progress")
      .Number("clock", std::chrono::duration<double>(now.time_since_epoch()).count())
      .Print();
}

Event Progress::Summary(std::string_view kind) const {
  return Event(kind)
      .Number("operations", static_cast<double>(operations_))
      .Number("bytes", static_cast<double>(bytes_))
      .Number("seconds", std::chrono::duration<double>(Clock::now() - start_).count());
}

}  // namespace weft::exercise
