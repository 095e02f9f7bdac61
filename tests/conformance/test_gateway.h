#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

namespace weft::testing {

// A fresh directory, removed with all that it holds.
class ScratchDirectory {
 public:
  ScratchDirectory();
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

// A real `weftd --dev` on loopback, in a directory of its own. Failures throw.
class TestGateway {
 public:
  // `environment` holds NAME=value settings for weftd.
  explicit TestGateway(std::vector<std::string> environment = {});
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
  // The sum of the series of this name whose labels include all of `labels`, such as op="send".
  double Metric(const std::string& name, const std::vector<std::string>& labels) const;

  std::string socket() const { return directory_ / "state" / "weft.sock"; }
  const std::string& address() const { return address_; }
  std::string Log() const;
  // $WEFT_BIN_DIR, or else this build's.
  static std::filesystem::path BinDirectory();

 private:
  pid_t Spawn(const std::string& program, std::vector<std::string> arguments,
              std::vector<std::string> environment) const;

  std::vector<std::string> environment_;

  ScratchDirectory directory_;
  std::string address_;
  std::string metrics_address_;
  pid_t pid_ = 0;
};

}  // namespace weft::testing
