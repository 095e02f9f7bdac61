// Records in a SQLite file.
#pragma once

#include <cstdint>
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
  uint64_t fill_id = 0;    // Of the latest fill.
};

struct Record {
  std::string name;
  std::string body;
  std::string request_id;
  Handles handles;
};

// Not thread-safe. Each change is one transaction, so one that fails changes nothing.
class Store {
 public:
  static constexpr int kFormat = 1;

  enum class Survives : uint8_t { kPowerLoss, kProcessDeath };

  // Makes the file if it is missing. One that is damaged (DATA_LOSS), or newer or in use
  // (FAILED_PRECONDITION), is left untouched. Gives the records in order of name.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const std::string& path, Survives survives,
                                                     std::vector<Record>& records);
  ~Store();

  absl::Status Put(const Record& record);
  // Erases `name` and every record under "`name`/".
  absl::Status Erase(const std::string& name);

  absl::Status Damaged(const std::string& detail) const;

 private:
  struct Release {
    void operator()(sqlite3* database) const;
    void operator()(sqlite3_stmt* statement) const;
  };
  using Statement = std::unique_ptr<sqlite3_stmt, Release>;

  explicit Store(std::string path) : path_(std::move(path)) {}

  absl::Status Connect();
  absl::Status CheckOrCreate();
  absl::Status Load(std::vector<Record>& records);
  absl::Status Execute(const std::string& sql);
  absl::StatusOr<Statement> Prepare(const char* sql);
  absl::StatusOr<std::string> QueryText(const char* sql);
  absl::Status Write(sqlite3_stmt* statement);
  absl::Status Failure(int result) const;
  std::string SparePath() const { return path_ + "-spare"; }
  void KeepSpareRoom();

  const std::string path_;
  std::unique_ptr<sqlite3, Release> database_;
  Statement put_;
  Statement erase_;
  bool has_spare_room_ = false;
};

}  // namespace weft::resources
