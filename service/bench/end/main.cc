// weftd-bench SOCKET: one end of `weftctl bench`. The gateway starts it, and it uses libweft as any
// tenant's program does.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <tuple>

#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/base/unix_socket.h"
#include "service/bench/end/loops.h"
#include "service/bench/end_protocol.h"

namespace weft::bench {
namespace {

constexpr int kNiceness = 5;

void Send(const EndReport& report) { SendPacket(STDIN_FILENO, ToPacket(report)).OrThrow(); }

// Makes the process end with the gateway or at its time limit, and give way for memory and CPU.
void Subordinate(Duration time_limit) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The gateway may have died before the signal was asked for, and has then hung up.
  const Status line = ReceivePacket(STDIN_FILENO).status();
  if (line.code() != ErrorCode::kTryAgain) throw Error(ErrorCode::kClosed, "the gateway has gone");
  // The alarm comes after the gateway's own deadline, since the gateway can report the cause.
  alarm(std::chrono::ceil<std::chrono::seconds>(time_limit).count() + 1);
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  std::ignore = nice(kNiceness);
}

Domain Attach(const Task& task, const std::string& socket) {
  // The library reads the token from a file, and this one has no name to leave behind.
  const UniqueFd file(memfd_create("weft-token", MFD_CLOEXEC));
  const std::string token = task.token.str();
  if (!file.valid() || write(file.get(), token.data(), token.size()) < 0) {
    SystemError("writing the token").OrThrow();
  }
  return Domain::Attach({.socket = socket,
                         .domain = task.domain.str(),
                         .token_file = Concat("/proc/self/fd/", file.get())})
      .OrThrow();
}

void Perform(const Task& task, const std::string& socket) {
  Subordinate(task.time_limit);
  Domain domain = Attach(task, socket);
  Messenger messenger(domain, task.leads ? "leader" : "follower", BufferBytesFor(task.largest_size),
                      task.use_regions);
  if (!task.leads) {
    messenger.Greet(task.leader, task.greeting_tag);
    return Follow(messenger);
  }
  Send({.kind = EndReport::Kind::kReady, .address = messenger.address()});
  messenger.AwaitGreeting(task.greeting_tag);
  for (const uint64_t size : task.sizes) {
    if (size == 0) break;
    Send({.kind = EndReport::Kind::kFigures, .figures = Measure(messenger, size, task.duration)});
  }
  Dismiss(messenger);
}

int Main(int argc, const char* const* argv) {
  const Result<Packet> packet = ReceivePacket(STDIN_FILENO);
  const std::optional<Task> task = FromPacket<Task>(packet.ok() ? packet->bytes : "");
  if (argc != 2 || !task || task->version != kVersion) {
    std::fputs("weftd-bench: only a weftd of the same release starts this; run `weftctl bench`\n",
               stderr);
    return 2;
  }
  EndReport end{.kind = EndReport::Kind::kEnd};
  try {
    Perform(*task, argv[1]);
  } catch (const Error& error) {
    end.code = error.code();
    end.message = EndReport::Message(error.what());
  } catch (const std::exception& error) {
    end.code = ErrorCode::kInternal;
    end.message = EndReport::Message(error.what());
  }
  return SendPacket(STDIN_FILENO, ToPacket(end)).ok() && end.code == ErrorCode::kOk ? 0 : 1;
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv); }
