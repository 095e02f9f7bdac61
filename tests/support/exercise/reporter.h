// The conversation with whoever started the program: events out, "stop" in.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace weft::exercise {

// One line of JSON on standard output.
class Event {
 public:
  explicit Event(std::string_view kind);
  Event& Text(std::string_view key, std::string_view value);
  Event& Number(std::string_view key, double value);
  void Print() const;

 private:
  std::string fields_;
};

// Blocks until a line, or the end, arrives on standard input.
void WaitForStop();
// Whether it has.
bool StopRequested();

// Counts completed operations, and reports them as "progress" events and one "done".
class Progress {
 public:
  void Add(size_t bytes);
  uint64_t operations() const { return operations_; }
  // Whether standard input had anything to say at the last report.
  bool stop_requested() const { return stop_requested_; }
  Event Summary(std::string_view kind) const;

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
  Clock::time_point last_report_ = start_;
  uint64_t operations_ = 0;
  uint64_t bytes_ = 0;
  bool stop_requested_ = false;
};

}  // namespace weft::exercise
