// Lets one process stand for several hosts.
#pragma once

#include <map>
#include <string>

namespace weft::efa_model {

// The model's variables, without their prefix.
using Settings = std::map<std::string, std::string>;

// The devices that are listed and opened while this lives belong to the host that its settings
// describe. They must include DIR and HOST.
class AsHost {
 public:
  explicit AsHost(Settings settings);
  AsHost(const AsHost&) = delete;
  AsHost& operator=(const AsHost&) = delete;
  ~AsHost();

 private:
  const Settings settings_;
};

}  // namespace weft::efa_model
