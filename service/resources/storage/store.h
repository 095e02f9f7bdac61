// What outlasts a gateway process: records in SQLite files, and the memory and files behind
// regions. Nothing here knows of the catalog.
//
// May use: api/proto, dataplane/base, service/resources/model, service/resources/sharing,
// service/text.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

struct sqlite3;
struct sqlite3_stmt;

namespace weft::resources {

// What the gateway knows of a resource and never shows. 0 where it does not apply.
struct Handles {
  uint64_t attachment = 0;
  uint64_t endpoint_id = 0;
  uint64_t read_key = 0;
  uint64_t write_key = 0;
  uint64_t memory_id = 0;  // Names a retained region's file.
  uint64_t fill_id = 0;    // Names the latest fill.
};

struct Record {
  std::string name;
  std::string body;
  std::string request_id;
  Handles handles;
};

// What becomes of the retained bytes of the regions that are erased.
enum class Disposal : uint8_t { kDelete, kSetAside };

// Records in one SQLite file. Not thread-safe. Each change is one transaction, so one that fails
// changes nothing.
class Store {
 public:
  static constexpr int kFormat = 1;

  enum class Role : uint8_t {
    kResources,     // Synced, so that it survives a power cut.
    kReservations,  // It survives only the death of the process.
    // Not synced either. It has no write-ahead log, so what harms those cannot take it back.
    kMirror,
  };

  // Makes the file if it is missing. One that is damaged (DATA_LOSS), or newer or in use
  // (FAILED_PRECONDITION), is left untouched. Gives the records in order of name.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const std::string& path, Role role,
                                                     std::vector<Record>& records);
  ~Store();

  absl::Status Put(const Record& record);
  // Erases `name` and every record under "`name`/".
  absl::Status Erase(const std::string& name);
  // Makes one change of all that `steps` changes.
  absl::Status Transact(const std::function<absl::Status()>& steps);

  // Gives the records in order of name.
  absl::Status Load(std::vector<Record>& records);
  // In one step, makes these the only records.
  absl::Status Replace(const std::vector<Record>& records, uint64_t sequence);

  // A number that rises with every change, in the same transaction. 0 until it has been set.
  absl::StatusOr<uint64_t> Sequence();
  absl::Status SetSequence(uint64_t sequence);

  absl::Status Damaged(const std::string& detail) const;

 private:
  struct Release {
    void operator()(sqlite3* database) const;
    void operator()(sqlite3_stmt* statement) const;
  };
  using Statement = std::unique_ptr<sqlite3_stmt, Release>;

  Store(std::string path, Role role) : path_(std::move(path)), role_(role) {}

  absl::Status Connect();
  absl::Status CheckOrCreate();
  const char* JournalMode() const;
  absl::Status Insert(const Record& record);
  absl::Status Execute(const std::string& sql);
  absl::StatusOr<Statement> Prepare(const char* sql);
  absl::StatusOr<std::string> QueryText(const char* sql);
  absl::Status Write(sqlite3_stmt* statement);
  absl::Status Failure(int result) const;
  std::string SparePath() const { return path_ + "-spare"; }
  void KeepSpareRoom();

  const std::string path_;
  const Role role_;
  std::unique_ptr<sqlite3, Release> database_;
  Statement put_;
  Statement erase_;
  bool has_spare_room_ = false;
};

}  // namespace weft::resources
