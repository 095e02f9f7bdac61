#include "service/weftd/health_checks.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <map>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "dataplane/base/executor.h"
#include "dataplane/base/unix_socket.h"
#include "dataplane/base/waiting.h"
#include "dataplane/gateway/node.h"
#include "service/devices/interfaces.h"
#include "service/reconciler/reconciler.h"
#include "service/text/quote.h"

namespace weft::weftd {
namespace {

namespace fs = std::filesystem;
using absl::StrCat;
using Check = Health::Check;

constexpr std::chrono::seconds kTimeToAnswer{5};
constexpr int kStopCheckMilliseconds = 20;

std::string LastError() { return std::generic_category().message(errno); }

// Hangs up on a connection of our own, and waits until the server has noticed. That takes its
// accepting and its reading thread, and a descriptor.
std::string AwaitAnswer(int connection, const std::string& server, const std::stop_token& stop) {
  const Instant deadline = Now() + kTimeToAnswer;
  for (bool hung_up = false; Now() < deadline && !stop.stop_requested();) {
    pollfd wanted{.fd = connection, .events = static_cast<short>(hung_up ? POLLIN : POLLOUT)};
    if (poll(&wanted, 1, kStopCheckMilliseconds) <= 0) continue;
    if (hung_up) return "";
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(connection, SOL_SOCKET, SO_ERROR, &error, &size);
    // A reset comes from a server that has too many connections of this host, and says so.
    if (error != 0 && error != ECONNRESET) {
      return StrCat("cannot connect to ", server, ": ", std::generic_category().message(error));
    }
    shutdown(connection, SHUT_WR);
    hung_up = true;
  }
  return StrCat(server, " takes no new connection; see the log for what has run out");
}

Check AttachSocketsAnswer(const std::vector<fs::path>& sockets) {
  return {"attach", [&sockets](const std::stop_token& stop) {
            for (const fs::path& path : sockets) {
              const Result<UniqueFd> connection = ConnectUnix(path);
              if (!connection.ok()) return text::Printable(connection.status().message());
              std::string problem = AwaitAnswer(connection->get(), path.string(), stop);
              if (!problem.empty()) return problem;
            }
            return std::string();
          }};
}

Check GrpcAnswers(IpPort address) {
  if (address.is_wildcard()) address.ip = IpPort::Parse("127.0.0.1:0").value_or(address).ip;
  return {"grpc", [address](const std::stop_token& stop) {
            sockaddr_storage name{};
            const socklen_t size = address.ToSockaddr(name);
            const UniqueFd connection(
                socket(name.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
            if (!connection.valid() ||
                (connect(connection.get(), reinterpret_cast<sockaddr*>(&name), size) != 0 &&
                 errno != EINPROGRESS)) {
              const std::string cause = LastError();
              return StrCat("cannot connect to ", address.ToString(), ": ", cause);
            }
            return AwaitAnswer(connection.get(), address.ToString(), stop);
          }};
}

// Each path must go on naming the file that it names now.
Check FilesStay(std::string name, const std::vector<fs::path>& paths, const char* fix) {
  std::map<fs::path, struct stat> files;
  for (const fs::path& path : paths) stat(path.c_str(), &files[path]);
  return {std::move(name), [files, fix](const std::stop_token& /*stop*/) {
            for (const auto& [path, then] : files) {
              struct stat now {};
              if (stat(path.c_str(), &now) != 0) {
                const std::string cause = LastError();
                return StrCat("cannot find ", path.string(), ": ", cause, "; ", fix);
              }
              if (now.st_dev != then.st_dev || now.st_ino != then.st_ino) {
                return StrCat(path.string(), " has been replaced; ", fix);
              }
            }
            return std::string();
          }};
}

Check DiskTakesChanges(const fs::path& directory) {
  return {"disk", [&directory](const std::stop_token& /*stop*/) {
            struct statvfs disk {};
            if (access(directory.c_str(), W_OK) != 0 || statvfs(directory.c_str(), &disk) != 0) {
              const std::string cause = LastError();
              return StrCat("cannot write in ", directory.string(), ": ", cause);
            }
            // A file system with no fixed size reports a total of 0.
            const bool root = geteuid() == 0;
            if ((disk.f_blocks > 0 && (root ? disk.f_bfree : disk.f_bavail) == 0) ||
                (disk.f_files > 0 && disk.f_ffree == 0)) {
              return StrCat("the file system of ", directory.string(), " is full; make room there");
            }
            return std::string();
          }};
}

// An address that the node never had may lead to it through NAT, so only a loss is a fault.
Check AddressStays(const IpPort& address) {
  return {"address", [address, had_it = false](const std::stop_token& /*stop*/) mutable {
            const auto all = devices::ListInterfaceAddresses();
            if (!all.ok()) return StrCat(all.status().message());
            const std::optional<devices::InterfaceAddress> held = FindAddress(*all, address);
            had_it = had_it || held.has_value();
            if (!had_it || (held && held->running)) return std::string();
            return held ? StrCat(held->interface, ", which has the advertised address ",
                                 address.ToString(), ", is down; bring it up")
                        : StrCat("the node no longer has the advertised address ",
                                 address.ToString(),
                                 "; give it back, or restart the gateway with another --advertise");
          }};
}

Check CertificateIsValid(const security::Credentials& credentials, const Settings& settings) {
  return {"certificate", [&](const std::stop_token& /*stop*/) {
            const absl::StatusOr<security::TlsIdentity> now =
                CheckGatewayIdentity(settings.credential_options().tls,
                                     credentials.state().identity->pem, credentials.peer_name());
            const std::string problem = now.ok() ? now->untimely : StrCat(now.status().message());
            if (problem.empty()) return std::string();
            return StrCat("peers and users refuse the gateway's certificate: ", problem,
                          "; renew it, or set the node's clock");
          }};
}

void RunAJob() {
  Latch ran;
  PostJob(kNodeTenant, JobKind::kQuick, [&ran] { ran.Open(); });
  ran.Wait();
}

// Passes if `call` returns at all.
template <typename Call>
Check Returns(std::string name, Call call) {
  return {std::move(name),
          [call](const std::stop_token& /*stop*/) {
            call();
            return std::string();
          },
          /*restart_helps=*/true};
}

}  // namespace

std::vector<Check> MakeHealthChecks(const CheckedParts& parts) {
  const Settings& settings = parts.settings;
  Check sockets =
      FilesStay("sockets", settings.sockets, "restart the gateway, which makes it anew");
  sockets.restart_helps = true;
  std::vector<Check> checks = {
      Returns("dataplane", [&node = parts.node] { node.AwaitPoll(); }),
      Returns("resources",
              [&lookup = parts.lookup] { lookup.FindFabric(FabricId{0}).IgnoreError(); }),
      Returns("workers", RunAJob),
      std::move(sockets),
      AttachSocketsAnswer(settings.sockets),
      GrpcAnswers(settings.listen),
      AddressStays(parts.node.advertised_address()),
      FilesStay("files", parts.state_files,
                "put it back, or take a `weftctl backup` before the gateway restarts"),
      DiskTakesChanges(settings.state_dir)};
  if (parts.credentials != nullptr) {
    checks.push_back(CertificateIsValid(*parts.credentials, settings));
  }
  if (const Reconciler* reconciler = parts.reconciler) {
    checks.push_back({"manifests", [reconciler](const std::stop_token& /*stop*/) {
                        return reconciler->CheckReady().ok()
                                   ? ""
                                   : "no fabric of the manifests could be applied; `weftctl get "
                                     "node` and the log say why";
                      }});
  }
  return checks;
}

}  // namespace weft::weftd
