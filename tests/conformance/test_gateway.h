#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

namespace weft::testing {

// A real `weftd --dev` on loopback, in a directory of its own. Failures throw.
class TestGateway {
 public:
  TestGateway();
  TestGateway(const TestGateway&) = delete;
  TestGateway& operator=(const TestGateway&) = delete;
  ~TestGateway();

  void Start();
  // Waits for the process to end.
  void Stop(int signal);
  // Returns once the process has stopped, or runs again.
  void Freeze() const;
  void Thaw() const;
  // Runs weftctl.
  void Control(std::vector<std::string> arguments) const;

  std::string socket() const { return directory_ / "state" / "weft.sock"; }
  const std::string& address() const { return address_; }
  std::string Log() const;

 private:
  pid_t Spawn(const std::string& program, std::vector<std::string> arguments) const;

  std::filesystem::path directory_;
  std::string address_;
  std::string metrics_address_;
  pid_t pid_ = 0;
};

}  // namespace weft::testing
