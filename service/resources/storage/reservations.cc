#include "service/resources/storage/reservations.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include "dataplane/base/check.h"
#include "service/resources/model/errors.h"

namespace weft::resources {

absl::Status Reservations::Open(const std::string& path, std::vector<Record>& records) {
  auto store = Store::Open(path, Store::Role::kReservations, records);
  if (absl::IsDataLoss(store.status())) {
    // It is never synced, so a power cut may tear it. That ended the programs that it lists, too.
    spdlog::warn("{} is damaged: starting with no reservations", path);
    for (const char* suffix : {"-wal", ""}) unlink((path + suffix).c_str());
    store = Store::Open(path, Store::Role::kReservations, records);
  }
  WEFT_ASSIGN_OR_RETURN(store_, std::move(store));
  return absl::OkStatus();
}

void Reservations::Release(const std::string& name) {
  if (const absl::Status status = Erase(name); !status.ok()) {
    spdlog::warn("the reservation of {} stays on disk: {}", name, MessageOf(status));
  }
}

}  // namespace weft::resources
