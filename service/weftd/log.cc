#include "service/weftd/log.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <pthread.h>
#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <ctime>
#include <memory>
#include <thread>

#include "service/text/quote.h"

namespace weft::weftd {
namespace {

constexpr size_t kQueuedLines = 4096;
constexpr unsigned kSecondsToFinish = 2;

volatile std::sig_atomic_t exit_code_on_alarm = 0;

// Says in the log itself where lines are missing.
class GapMarkingSink : public spdlog::sinks::stderr_sink_st {
 public:
  void log(const spdlog::details::log_msg& line) override {
    if (const uint64_t dropped = DroppedLogLines(); dropped > marked_) {
      const std::string note = fmt::format("{} lines were dropped, as the log was not read in time",
                                           dropped - std::exchange(marked_, dropped));
      stderr_sink::log({line.time, {}, line.logger_name, spdlog::level::warn, note});
    }
    stderr_sink::log(line);
  }

 private:
  uint64_t marked_ = 0;
};

// gRPC's threads outlive main and may log at any time, so the queue is never destroyed.
std::shared_ptr<spdlog::details::thread_pool>& Queue() {
  static auto& queue = *new auto(std::make_shared<spdlog::details::thread_pool>(
      kQueuedLines, 1, [] { pthread_setname_np(pthread_self(), "weft-log"); }));
  return queue;
}

void LogForGrpc(gpr_log_func_args* line) {
  spdlog::log(line->severity == GPR_LOG_SEVERITY_ERROR ? spdlog::level::err : spdlog::level::info,
              "gRPC: {}", text::Printable(line->message));
}

void LogForProtobuf(google::protobuf::LogLevel /*level*/, const char* /*file*/, int /*line*/,
                    const std::string& message) {
  spdlog::error("protobuf: {}", text::Printable(message));
}

// The lines before an abort tell its cause, so the log's thread gets a moment to write them.
void PauseBeforeAborting(int /*signal*/) {
  const timespec pause{.tv_nsec = 200'000'000};
  nanosleep(&pause, nullptr);
  std::signal(SIGABRT, SIG_DFL);
  std::raise(SIGABRT);
}

}  // namespace

void StartLog(const std::string& level) {
  spdlog::set_default_logger(
      std::make_shared<spdlog::async_logger>("weftd", std::make_shared<GapMarkingSink>(), Queue(),
                                             spdlog::async_overflow_policy::overrun_oldest));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
  spdlog::set_level(spdlog::level::from_str(level));
  gpr_set_log_function(LogForGrpc);
  google::protobuf::SetLogHandler(LogForProtobuf);
  std::signal(SIGABRT, PauseBeforeAborting);
}

int FinishLog(int exit_code, const std::string& last_words) {
  exit_code_on_alarm = exit_code;
  std::signal(SIGALRM, [](int /*signal*/) { _exit(exit_code_on_alarm); });
  alarm(kSecondsToFinish);
  gpr_set_log_function([](gpr_log_func_args* /*line*/) {});
  // The queue keeps its order, so once it has given up this request the last line is written.
  spdlog::default_logger()->flush();
  while (Queue()->queue_size() > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  std::fputs(last_words.c_str(), stderr);
  return exit_code;
}

uint64_t DroppedLogLines() { return Queue()->overrun_counter(); }

}  // namespace weft::weftd
