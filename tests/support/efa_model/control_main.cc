// weft-efa-control: control.h for scripts.

#include <charconv>
#include <cstdio>
#include <string>
#include <vector>

#include "tests/support/efa_model/control.h"

namespace weft::efa_model {
namespace {

[[noreturn]] void Usage() {
  std::fputs(R"(usage: weft-efa-control DIRECTORY HOST FIRST_DEVICE DEVICE_COUNT COMMAND

  counters                       Print a line of NAME=VALUE for each device
  fail AFTER_BYTES               Go silent once that many more bytes have crossed
  restore                        Undo fail
  silence HOST | unsilence HOST  Get no answers from that host, or get them again
  error VENDOR_ERROR COUNT all|sends|rdma
                                 Fail the next requests
  disturb none|refuse-deregistration|stall-deregistration|stall-large-registration
                                 Make those commands fail, or wait, until the next disturb
  allow COUNT|all                Let the host run that many more commands, and stall the rest
  kill-qps                       Move QPs to the error state, and print how many
)",
             stderr);
  std::exit(2);
}

uint64_t Number(const std::string& text, uint64_t most = UINT64_MAX) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0' || value > most) Usage();
  return value;
}

Requests RequestsNamed(const std::string& name) {
  if (name == "sends") return Requests::kSends;
  if (name == "rdma") return Requests::kRdma;
  if (name != "all") Usage();
  return Requests::kAll;
}

Disturbance DisturbanceNamed(const std::string& name) {
  if (name == "refuse-deregistration") return Disturbance::kRefuseDeregistration;
  if (name == "stall-deregistration") return Disturbance::kStallDeregistration;
  if (name == "stall-large-registration") return Disturbance::kStallLargeRegistration;
  if (name != "none") Usage();
  return Disturbance::kNone;
}

void Run(Control& control, Rail rail, const std::vector<std::string>& words) {
  const auto is = [&](const char* command, size_t arguments) {
    return words[0] == command && words.size() == arguments + 1;
  };
  if (is("counters", 0)) {
    for (const auto& [name, value] : control.Counters(rail)) {
      std::printf("%s=%s ", name.c_str(), std::to_string(value).c_str());
    }
    std::puts("");
  } else if (is("fail", 1)) {
    control.Fail(rail, Number(words[1], INT64_MAX));
  } else if (is("restore", 0)) {
    control.Restore(rail);
  } else if (is("silence", 1) || is("unsilence", 1)) {
    control.Silence(rail, Number(words[1], kMaxHosts - 1), words[0] == "silence");
  } else if (is("error", 3)) {
    control.InjectError(rail, Number(words[1], UINT8_MAX), Number(words[2]),
                        RequestsNamed(words[3]));
  } else if (is("disturb", 1)) {
    control.DisturbCommands(rail, DisturbanceNamed(words[1]));
  } else if (is("allow", 1)) {
    control.AllowCommands(
        rail.host, words[1] == "all" ? std::nullopt : std::optional(Number(words[1], INT64_MAX)));
  } else if (is("kill-qps", 0)) {
    std::printf("%d\n", control.KillQps(rail));
  } else {
    Usage();
  }
}

void Main(const std::vector<std::string>& arguments) {
  if (arguments.size() < 5) Usage();
  const uint32_t host = Number(arguments[1], kMaxHosts - 1);
  const uint32_t first = Number(arguments[2], kDevicesPerHost - 1);
  const uint32_t count = Number(arguments[3], kDevicesPerHost - first);
  Control control(arguments[0]);
  for (uint32_t index = first; index < first + count; ++index) {
    Run(control, {host, index}, {arguments.begin() + 4, arguments.end()});
  }
}

}  // namespace
}  // namespace weft::efa_model

int main(int argc, char** argv) { weft::efa_model::Main({argv + 1, argv + argc}); }
