// weftd: the gateway. docs/operating.md describes its settings and its files.
#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdio>
#include <new>
#include <system_error>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/cpus.h"
#include "dataplane/gateway/node/placement.h"
#include "service/weftd/command_line.h"
#include "service/weftd/file_checks.h"
#include "service/weftd/gateway.h"
#include "service/weftd/host.h"
#include "service/weftd/log.h"
#include "service/weftd/plugin_mode.h"
#include "service/weftd/service_manager.h"
#include "service/weftd/settings.h"
#include "service/weftd/thread_room.h"

namespace weft::weftd {
namespace {

constexpr int kFailure = 1;
constexpr int kBadSettings = 2;

// Each arena reserves 64 MiB of address space, and glibc would make one for every thread.
constexpr int kMallocArenas = 4;

std::string Complaint(const absl::Status& status) {
  return absl::StrCat("weftd: ", status.message(), "\n");
}

int Fail(int exit_code, const absl::Status& status) {
  std::fputs(Complaint(status).c_str(), stderr);
  return exit_code;
}

absl::Status OutOfThreads(const std::system_error& error) {
  return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread (", error.what(),
                                                   "): raise the gateway's limit on processes"));
}

int Print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0) return 0;
  return Fail(kFailure, absl::ErrnoToStatus(errno, "cannot write to standard output"));
}

absl::StatusOr<Settings> LoadSettings(const CommandLine& line) {
  GivenSettings file;
  if (line.config_file) {
    WEFT_ASSIGN_OR_RETURN(file, ReadConfigFile(*line.config_file));
  }
  WEFT_ASSIGN_OR_RETURN(Settings settings, ResolveSettings(file, line.flags));
  if (settings.tls()) {
    WEFT_RETURN_IF_ERROR(security::Credentials::Load(settings.credential_options()).status());
  }
  if (line.check) WEFT_RETURN_IF_ERROR(CheckFiles(settings));
  return settings;
}

template <typename Mode, typename ModeSettings>
absl::StatusOr<std::unique_ptr<Mode>> Start(const ModeSettings& settings) {
  try {
    if constexpr (std::is_same_v<Mode, Gateway>) {
      WEFT_RETURN_IF_ERROR(CheckRoomForThreads(
          settings.pollers != 0 ? settings.pollers
                                : gateway::DefaultShards(kMaxRails, UsableCpus())));
    }
    return Mode::Start(settings);
  } catch (const std::system_error& error) {
    return OutOfThreads(error);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory: raise the gateway's limit on it");
  }
}

// Runs a Gateway or a PluginMode until a signal stops it.
template <typename Mode, typename ModeSettings>
int Serve(const ModeSettings& settings) {
  // Blocked before any thread starts, so that only sigwait sees them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Clients of other users may share the state directory for the sake of its socket.
  umask(077);
  mallopt(M_ARENA_MAX, kMallocArenas);
  try {
    StartLog(settings.log_level);
  } catch (const std::system_error& error) {
    return Fail(kFailure, OutOfThreads(error));
  }
  RaiseMemlockLimit();
  const uint64_t descriptors = RaiseDescriptorLimit();
  spdlog::debug("the limit on open descriptors is {}", descriptors);

  absl::StatusOr<std::unique_ptr<Mode>> running = Start<Mode>(settings);
  if (!running.ok()) return FinishLog(kFailure, Complaint(running.status()));
  AnnounceReadiness();
  int signal = 0;
  sigwait(&stop_signals, &signal);
  spdlog::info("stopping on {}", signal == SIGTERM ? "SIGTERM" : "SIGINT");
  running->reset();
  spdlog::info("stopped");
  return FinishLog(0);
}

int PluginMain(int argc, const char* const* argv) {
  const absl::StatusOr<PluginSettings> settings = ParsePluginCommandLine(argc, argv);
  if (!settings.ok()) return Fail(kBadSettings, settings.status());
  if (const std::optional<std::string>& help = settings->help) return Print(*help);
  return Serve<PluginMode>(*settings);
}

int Main(int argc, const char* const* argv) {
  if (argc > 1 && argv[1] == std::string_view(kPluginCommand))
    return PluginMain(argc - 1, argv + 1);
  const absl::StatusOr<CommandLine> line = ParseCommandLine(argc, argv);
  if (!line.ok()) return Fail(kBadSettings, line.status());
  if (const std::optional<std::string>& answer = line->answer) return Print(*answer);
  const absl::StatusOr<Settings> settings = LoadSettings(*line);
  if (!settings.ok()) return Fail(kBadSettings, settings.status());
  return line->check ? Print(FormatSettings(*settings)) : Serve<Gateway>(*settings);
}

}  // namespace
}  // namespace weft::weftd

int main(int argc, char** argv) { return weft::weftd::Main(argc, argv); }
