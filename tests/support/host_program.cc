// weft-host-program: a program with awkward habits, which uses libweft one command at a time.
//
// Each line of standard input is a command of Program::Run. It is answered by a line of standard
// output: "= ok: ", perhaps with a value, or "= CODE: MESSAGE".

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <deque>
#include <functional>
#include <map>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "weft/weft.h"

namespace weft {
namespace {

using std::chrono::milliseconds;

void Require(bool holds, const std::string& what) {
  if (!holds) throw Error(ErrorCode::kInternal, what);
}

std::byte PatternAt(size_t index) { return static_cast<std::byte>(index % 251 + 1); }

void Fill(std::span<std::byte> bytes) {
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = PatternAt(i);
}

void Verify(std::span<const std::byte> bytes) {
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] != PatternAt(i)) Require(false, "byte " + std::to_string(i) + " is wrong");
  }
}

// A thread that runs `body` until it is cancelled.
class Victim {
 public:
  explicit Victim(std::function<void()> body) : body_(std::move(body)) {
    Require(pthread_create(&thread_, nullptr, Run, this) == 0, "cannot start a thread");
  }

  void Cancel() const {
    pthread_cancel(thread_);
    void* result = nullptr;
    pthread_join(thread_, &result);
    Require(result == PTHREAD_CANCELED, "the call returned");  // NOLINT(performance-no-int-to-ptr)
  }

 private:
  static void* Run(void* self) {
    static_cast<Victim*>(self)->body_();
    return nullptr;
  }

  std::function<void()> body_;
  pthread_t thread_{};
};

class Program {
 public:
  std::string Run(const std::string& line) {
    words_ = std::istringstream(line);
    const std::map<std::string, std::function<void()>> commands = {
        {"attach", [&] { Attach(); }},
        {"endpoint",
         [&] { endpoints_.push_back(domain_.CreateEndpoint({.name = Word()}).OrThrow()); }},
        {"descriptor", [&] { endpoint().Descriptor().OrThrow(); }},
        {"send", [&] { Send(false); }},
        {"inject", [&] { Send(true); }},
        {"inject-now", [&] { InjectNow(); }},
        {"receive", [&] { Receive(); }},
        {"wait", [&] { Wait(); }},
        {"region", [&] { CreateRegion(); }},
        {"open", [&] { region_ = domain_.OpenRegion(Word()).OrThrow(); }},
        {"verify", [&] { Verify(region_.bytes()); }},
        {"grant", [&] { Grant(); }},
        {"read", [&] { Read(); }},
        {"cancel", [&] { CancelWaits(); }},
        {"cancel-early", [&] { CancelEarly(); }},
        {"close-streams", [] { std::ranges::for_each(kStreams, close); }},
        {"log", [] { Log(); }},
        {"break-stderr", [] { BreakStandardError(); }},
        {"chdir", [&] { Require(chdir(Word().c_str()) == 0, "chdir failed"); }},
        {"lock-current", [] { Require(mlockall(MCL_CURRENT) == 0, "mlockall failed"); }},
        {"lock-future", [] { Require(mlockall(MCL_FUTURE) == 0, "mlockall failed"); }},
        {"hoard", [&] { Hoard(); }},
        {"release", [&] { std::ranges::for_each(std::exchange(hoard_, {}), close); }},
    };
    value_.clear();
    try {
      commands.at(Word())();
      return "ok: " + value_;
    } catch (const Error& error) {
      return error.what();
    }
  }

 private:
  static constexpr int kStreams[] = {0, 1, 2};

  std::string Word() {
    std::string word;
    words_ >> word;
    return word;
  }
  uint64_t Number() { return std::stoull(Word()); }
  Endpoint& endpoint() { return endpoints_.back(); }
  std::vector<std::byte>& NewBuffer(size_t size) { return buffers_.emplace_back(size); }

  void Attach() {
    const std::string mode = Word();
    domain_ =
        Domain::Attach({.version = 1,
                        .thread_safe = mode == "thread-safe",
                        .progress = mode == "progress" ? Progress::kThread : Progress::kManual})
            .OrThrow();
  }

  // A completion's context is the index of its buffer.
  void Send(bool inject) {
    const Peer peer = endpoint().Resolve(Word()).OrThrow();
    Fill(NewBuffer(Number()));
    endpoint()
        .Send(peer, buffers_.back(),
              {.context = buffers_.size() - 1, .inject = inject, .report = Report::kAlways})
        .OrThrow();
  }

  // An inject that makes no entry, for as long as it is told to try again.
  void InjectNow() {
    const Peer peer = endpoint().Resolve(Word()).OrThrow();
    Status status;
    do {
      endpoint().Poll({});
      status = endpoint().Send(peer, {}, {.inject = true});
    } while (status.code() == ErrorCode::kTryAgain);
    status.OrThrow();
  }

  void Receive() {
    NewBuffer(Number());
    endpoint().Receive(buffers_.back(), {.context = buffers_.size() - 1}).OrThrow();
  }

  // Takes so many completions, each within so many milliseconds.
  void Wait() {
    const uint64_t count = Number();
    const milliseconds timeout(Number());
    for (uint64_t i = 0; i < count; ++i) {
      const Completion completion = endpoint().Wait(timeout);
      completion.status.OrThrow();
      Verify(buffers_[completion.context]);
    }
  }

  void CreateRegion() {
    const std::string name = Word();
    region_ = domain_.CreateRegion(Number(), {.name = name, .domain_access = Access::kReadWrite})
                  .OrThrow();
    Fill(region_.bytes());
  }

  void Grant() {
    value_ =
        std::to_string(endpoint().Grant(region_, {.lifetime = milliseconds(Number())}).OrThrow());
  }

  void Read() {
    const Peer peer = endpoint().Resolve(Word()).OrThrow();
    const uint64_t key = Number();
    NewBuffer(Number());
    endpoint().Read({peer, key, 0}, buffers_.back(), {.context = buffers_.size() - 1}).OrThrow();
  }

  // Cancels so many threads in one kind of wait: at once, while they spin, and once they sleep.
  void CancelWaits() {
    CompletionCounter counter = domain_.CreateCounter().OrThrow();
    EventQueue events = domain_.CreateEventQueue().OrThrow();
    Endpoint idle = domain_.CreateEndpoint().OrThrow();
    idle.Bind(counter, Classes::kSend).OrThrow();
    idle.Bind(events).OrThrow();
    const std::map<std::string, std::function<void()>> waits = {
        {"queue", [&] { endpoint().Wait(); }},
        {"counter", [&] { counter.Wait(1, kForever).IgnoreError(); }},
        {"event", [&] { events.Wait(kForever).status().IgnoreError(); }},
        {"peer", [&] { endpoint().Resolve("nobody", kForever).status().IgnoreError(); }},
        {"name", [&] { domain_.Resolve("nobody", kForever).status().IgnoreError(); }},
        {"gateway",
         [] {
           Domain::Attach({.socket = "absent.sock", .timeout = kForever, .version = 1})
               .status()
               .IgnoreError();
         }},
    };
    const std::function<void()>& wait = waits.at(Word());
    const uint64_t threads = Number();
    for (const int microseconds : {0, 100, 1000, 20'000}) {
      std::deque<Victim> victims;
      for (uint64_t i = 0; i < threads; ++i) victims.emplace_back(wait);
      usleep(microseconds);
      std::ranges::for_each(victims, &Victim::Cancel);
    }
  }

  // A thread whose cancellation is pending makes and closes things, until it reaches a wait.
  void CancelEarly() {
    Endpoint made = domain_.CreateEndpoint().OrThrow();
    Region region = domain_.CreateRegion(1).OrThrow();
    const Peer peer = made.Resolve(endpoint().address()).OrThrow();
    std::atomic<bool> reached = false;
    const Victim victim([&] {
      pthread_cancel(pthread_self());
      {
        Endpoint mine = std::move(made);
        const Region closing = std::move(region);
        const CompletionQueue queue = domain_.CreateQueue().OrThrow();
        mine.Descriptor().OrThrow();
        mine.Receive({}, {.from = peer}).OrThrow();
        mine.ReadyToSleep();
      }
      reached = true;
      endpoint().Wait();
    });
    victim.Cancel();
    Require(reached, "it was cancelled in a call that does not wait");
  }

  static void Log() {
    for (const int stream : kStreams) {
      Require(write(stream, "a line of the log\n", 18) < 0, "a closed stream took a line");
    }
  }

  static void BreakStandardError() {
    int ends[2];
    Require(pipe(ends) == 0 && dup2(ends[1], STDERR_FILENO) >= 0, "cannot make a pipe");
    std::ranges::for_each(ends, close);
  }

  void Hoard() {
    for (int fd = 0; (fd = open("/dev/null", O_RDONLY)) >= 0;) hoard_.push_back(fd);
  }

  std::istringstream words_;
  std::string value_;
  std::vector<int> hoard_;
  std::deque<std::vector<std::byte>> buffers_;
  Domain domain_;
  Region region_;
  std::deque<Endpoint> endpoints_;
};

}  // namespace
}  // namespace weft

int main() {
  // Copies, so that the conversation outlasts the standard streams.
  FILE* in = fdopen(dup(STDIN_FILENO), "r");
  const int out = dup(STDOUT_FILENO);
  weft::Program program;
  for (char line[4096]; std::fgets(line, sizeof line, in) != nullptr;) {
    dprintf(out, "= %s\n", program.Run(line).c_str());
  }
}
