#include "service/weftd/expiry.h"

#include <pthread.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "service/resources/model/names.h"
#include "service/resources/provisioning/set_aside.h"
#include "service/security/audit_log.h"

namespace weft::weftd {

using namespace std::chrono_literals;

std::jthread StartExpiry(resources::SetAsideRegions& set_aside, Duration grace,
                         security::AuditLog& audit) {
  using std::chrono::milliseconds;
  const auto whole = std::chrono::ceil<milliseconds>(grace);
  const auto period = std::clamp<milliseconds>(whole / 20, 100ms, 10s);
  // A file may have been set aside just before a period ends, and is charged for all of it.
  set_aside.SetGrace(whole + period);
  return std::jthread([&set_aside, period, &audit](const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "weft-expiry");
    std::mutex unshared;
    std::unique_lock lock(unshared);
    std::condition_variable_any sleeper;
    while (!sleeper.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) {
      for (const v1::SetAside& file : set_aside.Expire(period)) {
        spdlog::info("deleted the bytes of {}, whose grace period is over",
                     resources::Describe(file.region().name()));
        audit.Write({.user = "manifests",
                     .role = "reconciler",
                     .method = "PurgeSetAside",
                     .resource = file.region().name(),
                     .detail = file.id() + " expired"});
      }
    }
  });
}

}  // namespace weft::weftd
