#include "tests/support/efa_model/as_host.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <utility>

#include "tests/support/efa_model/network.h"

namespace weft::efa_model {
namespace {

std::string VariableOf(const std::string& setting) { return "WEFT_EFA_MODEL_" + setting; }

// libibverbs reads the path only once, so it names a descriptor, whose directory can change.
const int kCurrentRoot = [] {
  const int fd = open("/", O_PATH | O_CLOEXEC);
  setenv("SYSFS_PATH", ("/proc/self/fd/" + std::to_string(fd)).c_str(), 1);
  return fd;
}();

}  // namespace

AsHost::AsHost(Settings settings) : settings_(std::move(settings)) {
  for (const auto& [name, value] : settings_) setenv(VariableOf(name).c_str(), value.c_str(), 1);
  const std::string root = SysfsRoot(settings_.at("DIR"), std::stoul(settings_.at("HOST")));
  std::filesystem::create_directories(root);
  const int opened = open(root.c_str(), O_PATH | O_CLOEXEC);
  if (dup3(opened, kCurrentRoot, O_CLOEXEC) < 0) Abort("cannot open " + root);
  close(opened);
}

AsHost::~AsHost() {
  for (const auto& [name, value] : settings_) unsetenv(VariableOf(name).c_str());
}

}  // namespace weft::efa_model
