#include "tests/conformance/test_gateway.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "dataplane/base/ip_port.h"
#include "dataplane/base/random.h"
#include "dataplane/base/unique_fd.h"
#include "weft/domain.h"

namespace weft::testing {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

// The ports lie below the ephemeral range, so that no outgoing connection takes one during a
// restart. Test processes run side by side, so each claims blocks of them for as long as it lives,
// by binding an abstract socket that is named after the block. support/gateway.py does the same.
constexpr int kFirstPort = 12000;
constexpr int kPortsInBlock = 100;
constexpr int kPortBlocks = 200;

int ClaimPortBlock() {
  static std::vector<UniqueFd> claims;
  for (int attempt = 0; attempt < 1000; ++attempt) {
    const int first = kFirstPort + kPortsInBlock * static_cast<int>(RandomId() % kPortBlocks);
    const std::string name = "weft-test-ports-" + std::to_string(first);
    sockaddr_un address{.sun_family = AF_UNIX};
    name.copy(address.sun_path + 1, name.size());
    const socklen_t size = offsetof(sockaddr_un, sun_path) + 1 + name.size();
    UniqueFd claim(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (bind(claim.get(), reinterpret_cast<sockaddr*>(&address), size) != 0) continue;
    claims.push_back(std::move(claim));
    return first;
  }
  throw std::runtime_error("no block of ports is free");
}

std::string FreeAddress() {
  static int next = 0;
  for (int attempt = 0; attempt < 1000; ++attempt) {
    if (next % kPortsInBlock == 0) next = ClaimPortBlock();
    std::string text = "127.0.0.1:" + std::to_string(next++);
    sockaddr_storage address{};
    const socklen_t size = IpPort::Parse(text)->ToSockaddr(address);
    const auto binds = [&](int type) {
      const UniqueFd probe(socket(AF_INET, type, 0));
      return bind(probe.get(), reinterpret_cast<sockaddr*>(&address), size) == 0;
    };
    if (binds(SOCK_STREAM) && binds(SOCK_DGRAM)) return text;
  }
  throw std::runtime_error("no port is free");
}

std::string HttpGet(const std::string& host_port, const std::string& path) {
  sockaddr_storage address{};
  const socklen_t size = IpPort::Parse(host_port)->ToSockaddr(address);
  const UniqueFd server(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const std::string request = "GET " + path + " HTTP/1.0\r\n\r\n";
  if (connect(server.get(), reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      send(server.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) {
    throw std::runtime_error(host_port + " does not answer");
  }
  std::string answer;
  char piece[16384];
  for (ssize_t got = 0; (got = read(server.get(), piece, sizeof piece)) > 0;) {
    answer.append(piece, got);
  }
  return answer;
}

}  // namespace

// It is in memory, because a busy disk can hold a gateway up for longer than a test's timeouts.
ScratchDirectory::ScratchDirectory() : path_("/dev/shm/weft-test-" + std::to_string(RandomId())) {
  std::filesystem::create_directory(path_);
}

ScratchDirectory::~ScratchDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TestGateway::BinDirectory() {
  const char* given = std::getenv("WEFT_BIN_DIR");
  if (given != nullptr) return given;
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "bin";
}

TestGateway::TestGateway(std::vector<std::string> environment)
    : environment_(std::move(environment)),
      address_(FreeAddress()),
      metrics_address_(FreeAddress()) {
  Start();
}

TestGateway::~TestGateway() {
  if (pid_ != 0) Stop(SIGKILL);
}

pid_t TestGateway::Spawn(const std::string& program, std::vector<std::string> arguments,
                         std::vector<std::string> environment) const {
  arguments.insert(arguments.begin(), BinDirectory() / program);
  const std::vector<char*> argv = Pointers(arguments);
  const std::vector<char*> envp = Pointers(environment);
  const UniqueFd log(
      open((directory_ / "log").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  const pid_t pid = fork();
  if (pid < 0) throw std::runtime_error("fork failed");
  if (pid != 0) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(log.get(), STDOUT_FILENO);
  dup2(log.get(), STDERR_FILENO);
  execve(argv[0], argv.data(), envp.data());
  _exit(127);
}

void TestGateway::Start() {
  const char* const pollers = std::getenv("WEFT_TEST_POLLERS");
  pid_ =
      Spawn("weftd",
            {"--dev", "--state-dir", directory_ / "state", "--listen", address_, "--metrics-listen",
             metrics_address_, "--pollers", pollers != nullptr ? pollers : "auto"},
            environment_);
  const Result<Domain> ready =
      Domain::Attach({.socket = socket(), .timeout = std::chrono::seconds(30)});
  if (!ready.ok()) throw std::runtime_error(ready.status().ToString() + "\n" + Log());
}

void TestGateway::Stop(int signal) {
  kill(pid_, signal);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

void TestGateway::Freeze() const {
  kill(pid_, SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void TestGateway::Thaw() const {
  kill(pid_, SIGCONT);
  waitpid(pid_, nullptr, WCONTINUED);
}

void TestGateway::Control(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), {"--gateway", address_});
  int status = -1;
  waitpid(Spawn("weftctl", std::move(arguments), {}), &status, 0);
  if (status != 0) throw std::runtime_error("weftctl failed:\n" + Log());
}

double TestGateway::Metric(const std::string& name, const std::vector<std::string>& labels) const {
  std::istringstream lines(HttpGet(metrics_address_, "/metrics"));
  double sum = 0;
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](const std::string& label) { return line.find(label) != line.npos; };
    if (line.starts_with(name + "{") && std::ranges::all_of(labels, has)) {
      sum += std::stod(line.substr(line.rfind(' ')));
    }
  }
  return sum;
}

std::string TestGateway::Log() const {
  std::ostringstream text;
  text << std::ifstream(directory_ / "log").rdbuf();
  return text.str();
}

}  // namespace weft::testing
