#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/resources/storage/store.h"

namespace weft::resources {

// What programs hold, so that the next gateway process can keep it for them. Not thread-safe.
class Reservations {
 public:
  // Gives what an earlier process left, in order of name. Call it before any other method.
  absl::Status Open(const std::string& path, std::vector<Record>& records);

  absl::Status Put(const Record& record) { return store_->Put(record); }
  // Erases `name` and every record under "`name`/".
  absl::Status Erase(const std::string& name) { return store_->Erase(name); }
  // Erases them too, and only logs a failure: the next process frees what nobody resumes.
  void Release(const std::string& name);
  // Writes all that `steps` changes at once, which costs little more than one change.
  absl::Status Together(const std::function<absl::Status()>& steps) {
    return store_->Transact(steps);
  }

 private:
  std::unique_ptr<Store> store_;
};

}  // namespace weft::resources
