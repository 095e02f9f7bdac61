// weft-known-calls [refuse|kill|thread-safe]: makes calls of every kind that a profile has, and
// says how many. With refuse or kill, a seccomp filter answers perf_event_open so.
//
// Each line of standard input is a command, and is answered by a line of JSON with its calls:
//   all N      N rounds of every kind
//   threads N  N peeks in each of four threads at once, on one endpoint (needs thread-safe)
//   fork N     as all, in a child that attaches anew

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <iostream>
#include <map>
#include <string>
#include <thread>

#include "weft/weft.h"

namespace weft {
namespace {

using Calls = std::map<std::string, uint64_t>;

void FilterPerfEventOpen(uint32_t answer) {
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, answer),
  };
  const sock_fprog program{.len = std::size(filter), .filter = filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    throw Error(ErrorCode::kInternal, "cannot install a seccomp filter");
  }
}

class Caller {
 public:
  explicit Caller(bool thread_safe)
      : domain_(Domain::Attach({.thread_safe = thread_safe}).OrThrow()),
        region_(domain_.CreateRegion(4096).OrThrow()),
        queue_(domain_.CreateQueue().OrThrow()),
        counter_(domain_.CreateCounter().OrThrow()),
        events_(domain_.CreateEventQueue().OrThrow()),
        endpoint_(domain_.CreateEndpoint().OrThrow()),
        self_(endpoint_.Resolve(endpoint_.address()).OrThrow()) {
    endpoint_.Bind(queue_, Classes::kReceive).OrThrow();
    endpoint_.Bind(counter_, Classes::kSend).OrThrow();
    endpoint_.Bind(events_).OrThrow();
  }

  Calls CallAll(uint64_t rounds) {
    Calls calls;
    for (uint64_t round = 0; round < rounds; ++round) {
      endpoint_.Receive(incoming_).OrThrow();
      endpoint_.Send(self_, outgoing_).OrThrow();
      PollOne(queue_, calls);
      PollOne(endpoint_, calls);
      endpoint_.Write(region_, 0, outgoing_).OrThrow();
      endpoint_.Read(region_, 0, incoming_).OrThrow();
      endpoint_.Atomic({region_, 0}, {.operand = outgoing_}).OrThrow();
      for (int i = 0; i < 3; ++i, ++calls["wait"]) endpoint_.Wait().status.OrThrow();
      endpoint_.Revoke(endpoint_.Grant(region_).OrThrow()).OrThrow();
      counter_.Wait(counter_.Read()).OrThrow();
      // These find nothing.
      endpoint_.Peek().status().IgnoreError();
      endpoint_.Cancel(1).IgnoreError();
      events_.Poll();
      events_.Wait({}).status().IgnoreError();
      std::array<Completion, 1> none;
      ++calls[queue_.Poll(none) == 0 ? "empty_poll" : "poll"];
    }
    for (const char* kind :
         {"send", "receive", "write", "read", "atomic", "grant", "revoke", "counter_read",
          "counter_wait", "peek", "cancel", "event_poll", "event_wait"}) {
      calls[kind] = rounds;
    }
    return calls;
  }

  Calls PeekInThreads(uint64_t rounds) {
    std::array<std::jthread, 4> threads;
    for (std::jthread& thread : threads) {
      thread = std::jthread([this, rounds] {
        for (uint64_t i = 0; i < rounds; ++i) endpoint_.Peek().status().IgnoreError();
      });
    }
    return {{"peek", threads.size() * rounds}};
  }

 private:
  template <typename Source>
  static void PollOne(Source& source, Calls& calls) {
    std::array<Completion, 1> completion;
    while (source.Poll(completion) == 0) ++calls["empty_poll"];
    ++calls["poll"];
    completion[0].status.OrThrow();
  }

  std::array<uint64_t, 1> outgoing_{1};
  std::array<uint64_t, 1> incoming_{};
  Domain domain_;
  Region region_;
  CompletionQueue queue_;
  CompletionCounter counter_;
  EventQueue events_;
  Endpoint endpoint_;
  Peer self_;
};

void Print(const Calls& calls) {
  std::string line;
  for (const auto& [kind, count] : calls) {
    line += (line.empty() ? "{\"" : ", \"") + kind + "\": " + std::to_string(count);
  }
  std::cout << line << "}\n" << std::flush;
}

int Main(const std::string& mode) {
  if (mode == "refuse") FilterPerfEventOpen(SECCOMP_RET_ERRNO | EPERM);
  if (mode == "kill") FilterPerfEventOpen(SECCOMP_RET_KILL_PROCESS);
  Caller caller(mode == "thread-safe");
  std::string command;
  for (uint64_t rounds = 0; std::cin >> command >> rounds;) {
    if (command != "fork") {
      Print(command == "threads" ? caller.PeekInThreads(rounds) : caller.CallAll(rounds));
    } else if (const pid_t child = fork(); child == 0) {
      Print(Caller(false).CallAll(rounds));
      _exit(0);
    } else if (int status = 0; waitpid(child, &status, 0) < 0 || status != 0) {
      return 1;
    }
  }
  return 0;
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  try {
    return weft::Main(argc > 1 ? argv[1] : "");
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
