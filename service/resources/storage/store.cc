#include "service/resources/storage/store.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <array>
#include <bit>

#include "absl/strings/numbers.h"
#include "dataplane/base/bytes.h"
#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/unique_fd.h"
#include "service/resources/model/errors.h"
#include "service/text/quote.h"

namespace weft::resources {
namespace {

constexpr int kApplicationId = 0x57656674;  // "Weft"
constexpr size_t kSpareBytes = 256 * kKiB;

constexpr char kSchema[] = R"(CREATE TABLE records (
  name TEXT PRIMARY KEY,
  body BLOB NOT NULL,
  request_id BLOB NOT NULL,
  attachment INTEGER NOT NULL,
  endpoint_id INTEGER NOT NULL,
  read_key INTEGER NOT NULL,
  write_key INTEGER NOT NULL,
  memory_id INTEGER NOT NULL,
  fill_id INTEGER NOT NULL,
  checksum INTEGER NOT NULL
) WITHOUT ROWID)";
// Triggers do the counting, so a release that knows nothing of the sequence still raises it.
constexpr char kSequenceSchema[] = R"(
CREATE TABLE IF NOT EXISTS progress (sequence INTEGER NOT NULL);
CREATE TRIGGER IF NOT EXISTS count_puts AFTER INSERT ON records
  BEGIN UPDATE progress SET sequence = sequence + 1; END;
CREATE TRIGGER IF NOT EXISTS count_erasures AFTER DELETE ON records
  BEGIN UPDATE progress SET sequence = sequence + 1; END;
)";
constexpr int kFirstHandleColumn = 3;
constexpr int kChecksumColumn = 9;
using HandleColumns = std::array<sqlite3_int64, kChecksumColumn - kFirstHandleColumn>;

// SQLite checks its own structure, but not what the rows hold.
sqlite3_int64 Checksum(const Record& record) {
  uint64_t sum = XXH3_64bits(&record.handles, sizeof record.handles);
  for (const std::string* text : {&record.name, &record.body, &record.request_id}) {
    sum = XXH3_64bits_withSeed(text->data(), text->size(), sum);
  }
  return static_cast<sqlite3_int64>(sum);
}

std::string Column(sqlite3_stmt* row, int column) {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(row, column));
  return bytes == nullptr ? "" : std::string(bytes, sqlite3_column_bytes(row, column));
}

std::string SequenceSql(uint64_t sequence) {
  return absl::StrCat(kSequenceSchema, "DELETE FROM progress; INSERT INTO progress VALUES (",
                      sequence, ")");
}

}  // namespace

void Store::Release::operator()(sqlite3* database) const { sqlite3_close(database); }
void Store::Release::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const std::string& path, Role role,
                                                   std::vector<Record>& records) {
  std::unique_ptr<Store> store(new Store(path, role));
  WEFT_RETURN_IF_ERROR(store->Connect());
  // Holding the lock throughout needs no shared-memory file, and keeps a second gateway out.
  WEFT_RETURN_IF_ERROR(store->Execute("PRAGMA locking_mode = EXCLUSIVE"));
  WEFT_RETURN_IF_ERROR(store->Execute(role == Role::kResources ? "PRAGMA synchronous = FULL"
                                                               : "PRAGMA synchronous = OFF"));
  WEFT_RETURN_IF_ERROR(store->CheckOrCreate());
  WEFT_RETURN_IF_ERROR(store->Load(records));
  WEFT_RETURN_IF_ERROR(
      store->Execute(absl::StrCat(store->JournalMode(), "; PRAGMA wal_autocheckpoint = 128")));
  WEFT_ASSIGN_OR_RETURN(
      store->put_, store->Prepare("INSERT OR REPLACE INTO records VALUES (?,?,?,?,?,?,?,?,?,?)"));
  // '0' is the character after '/'.
  WEFT_ASSIGN_OR_RETURN(store->erase_, store->Prepare("DELETE FROM records WHERE name = ?1 OR "
                                                      "(name >= ?1 || '/' AND name < ?1 || '0')"));
  return store;
}

Store::~Store() = default;

absl::Status Store::Connect() {
  // It holds secrets and keys. SQLite gives its log the same permissions.
  if (mknod(path_.c_str(), S_IFREG | 0600, 0) != 0 && errno != EEXIST) {
    const int error = errno;
    return ToCanonical(SystemError("creating " + path_, error));
  }
  sqlite3* database = nullptr;
  const int result = sqlite3_open_v2(path_.c_str(), &database, SQLITE_OPEN_READWRITE, nullptr);
  database_.reset(database);
  if (result != SQLITE_OK) return Failure(result);
  if (sqlite3_db_readonly(database, "main") == 1) {
    return Error(absl::StatusCode::kPermissionDenied, path_, " is not writable by this user");
  }
  // Closing would fold a leftover log into a file that we may yet refuse. Write() undoes this.
  if (struct stat log{}; stat((path_ + "-wal").c_str(), &log) == 0 && log.st_size > 0) {
    sqlite3_db_config(database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  }
  return absl::OkStatus();
}

const char* Store::JournalMode() const {
  return role_ == Role::kMirror ? "PRAGMA journal_mode = TRUNCATE" : "PRAGMA journal_mode = WAL";
}

absl::Status Store::CheckOrCreate() {
  WEFT_ASSIGN_OR_RETURN(const std::string application, QueryText("PRAGMA application_id"));
  WEFT_ASSIGN_OR_RETURN(const std::string version, QueryText("PRAGMA user_version"));
  WEFT_ASSIGN_OR_RETURN(const std::string tables, QueryText("SELECT count(*) FROM sqlite_master"));
  if (application == "0" && version == "0" && tables == "0") {
    return Execute(absl::StrCat(JournalMode(), "; BEGIN; ", kSchema, "; PRAGMA application_id = ",
                                kApplicationId, "; PRAGMA user_version = ", kFormat, "; COMMIT"));
  }
  int format = 0;
  if (application != absl::StrCat(kApplicationId) || !absl::SimpleAtoi(version, &format) ||
      format < 1) {
    return Damaged("it is not a store of Weft's");
  }
  if (format > kFormat) {
    return Error(absl::StatusCode::kFailedPrecondition, path_, " has format ", format,
                 ", and this release reads up to format ", kFormat,
                 ": run the newer release that wrote it, or use another state directory");
  }
  WEFT_ASSIGN_OR_RETURN(const std::string verdict, QueryText("PRAGMA quick_check(1)"));
  return verdict == "ok" ? absl::OkStatus() : Damaged(text::Printable(verdict));
}

absl::Status Store::Load(std::vector<Record>& records) {
  const absl::StatusOr<Statement> select = Prepare(
      "SELECT name, body, request_id, attachment, endpoint_id, read_key, write_key, memory_id, "
      "fill_id, checksum FROM records ORDER BY name");
  if (!select.ok()) return Damaged(sqlite3_errmsg(database_.get()));
  sqlite3_stmt* row = select->get();
  records.clear();
  int result = SQLITE_OK;
  while ((result = sqlite3_step(row)) == SQLITE_ROW) {
    HandleColumns handles{};
    int column = kFirstHandleColumn;
    for (sqlite3_int64& handle : handles) handle = sqlite3_column_int64(row, column++);
    Record record{Column(row, 0), Column(row, 1), Column(row, 2), std::bit_cast<Handles>(handles)};
    if (Checksum(record) != sqlite3_column_int64(row, kChecksumColumn)) {
      return Damaged("the record " + text::Quote(record.name) + " fails its checksum");
    }
    records.push_back(std::move(record));
  }
  return result == SQLITE_DONE ? absl::OkStatus() : Failure(result);
}

absl::Status Store::Insert(const Record& record) {
  sqlite3_stmt* put = put_.get();
  sqlite3_bind_text(put, 1, record.name.data(), record.name.size(), SQLITE_STATIC);
  sqlite3_bind_blob(put, 2, record.body.data(), record.body.size(), SQLITE_STATIC);
  sqlite3_bind_blob(put, 3, record.request_id.data(), record.request_id.size(), SQLITE_STATIC);
  int parameter = kFirstHandleColumn + 1;
  for (const sqlite3_int64 handle : std::bit_cast<HandleColumns>(record.handles)) {
    sqlite3_bind_int64(put, parameter++, handle);
  }
  sqlite3_bind_int64(put, parameter, Checksum(record));
  return Write(put);
}

absl::Status Store::Put(const Record& record) {
  WEFT_RETURN_IF_ERROR(Insert(record));
  if (!has_spare_room_ && role_ != Role::kMirror) KeepSpareRoom();
  return absl::OkStatus();
}

absl::Status Store::Replace(const std::vector<Record>& records, uint64_t sequence) {
  return Transact([&] {
    WEFT_RETURN_IF_ERROR(Execute("DELETE FROM records"));
    for (const Record& record : records) WEFT_RETURN_IF_ERROR(Insert(record));
    return Execute(SequenceSql(sequence));
  });
}

absl::StatusOr<uint64_t> Store::Sequence() {
  WEFT_ASSIGN_OR_RETURN(const std::string tables,
                        QueryText("SELECT count(*) FROM sqlite_master WHERE name = 'progress'"));
  if (tables == "0") return 0;
  WEFT_ASSIGN_OR_RETURN(const std::string text, QueryText("SELECT max(sequence) FROM progress"));
  if (uint64_t sequence = 0; absl::SimpleAtoi(text, &sequence)) return sequence;
  return Damaged("it lacks its count of changes");
}

absl::Status Store::SetSequence(uint64_t sequence) {
  return Transact([&] { return Execute(SequenceSql(sequence)); });
}

absl::Status Store::Transact(const std::function<absl::Status()>& steps) {
  WEFT_RETURN_IF_ERROR(Execute("BEGIN"));
  absl::Status status = steps();
  if (status.ok()) status = Execute("COMMIT");
  // After some failures SQLite has rolled back by itself.
  if (!status.ok()) Execute("ROLLBACK").IgnoreError();
  return status;
}

absl::Status Store::Erase(const std::string& name) {
  sqlite3_bind_text(erase_.get(), 1, name.data(), name.size(), SQLITE_STATIC);
  absl::Status status = Write(erase_.get());
  if (absl::IsResourceExhausted(status) && unlink(SparePath().c_str()) == 0) {
    has_spare_room_ = false;
    status = Write(erase_.get());
  }
  return status;
}

// Deleting is how an operator frees a full disk, but recording a deletion takes room too.
void Store::KeepSpareRoom() {
  const UniqueFd spare(open(SparePath().c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  has_spare_room_ = spare.valid() && posix_fallocate(spare.get(), 0, kSpareBytes) == 0;
}

absl::Status Store::Write(sqlite3_stmt* statement) {
  sqlite3_db_config(database_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, nullptr);
  const int result = sqlite3_step(statement);
  absl::Status status = result == SQLITE_DONE ? absl::OkStatus() : Failure(result);
  sqlite3_reset(statement);
  return status;
}

absl::Status Store::Execute(const std::string& sql) {
  const int result = sqlite3_exec(database_.get(), sql.c_str(), nullptr, nullptr, nullptr);
  return result == SQLITE_OK ? absl::OkStatus() : Failure(result);
}

absl::StatusOr<Store::Statement> Store::Prepare(const char* sql) {
  sqlite3_stmt* statement = nullptr;
  const int result = sqlite3_prepare_v2(database_.get(), sql, -1, &statement, nullptr);
  if (result != SQLITE_OK) return Failure(result);
  return Statement(statement);
}

absl::StatusOr<std::string> Store::QueryText(const char* sql) {
  WEFT_ASSIGN_OR_RETURN(const Statement query, Prepare(sql));
  const int result = sqlite3_step(query.get());
  if (result != SQLITE_ROW) return Failure(result);
  return Column(query.get(), 0);
}

absl::Status Store::Damaged(const std::string& detail) const {
  return Error(absl::StatusCode::kDataLoss, path_, " is damaged (", detail,
               ") and was left untouched: move it away with its -wal file, and the gateway will "
               "make it again from mirror.db or, lacking that, set the retained regions aside");
}

absl::Status Store::Failure(int result) const {
  using enum absl::StatusCode;
  const int error = errno;  // sqlite3_system_errno is not set when a commit fails.
  const std::string cause = sqlite3_errmsg(database_.get());
  if (result == SQLITE_FULL ||
      (result == SQLITE_IOERR && (error == ENOSPC || error == EDQUOT || error == EFBIG))) {
    return Error(kResourceExhausted, "no space left for ", path_,
                 ": its disk is full; free some and try again");
  }
  if (result == SQLITE_CORRUPT || result == SQLITE_NOTADB) return Damaged(cause);
  if (result == SQLITE_BUSY) {
    return Error(kFailedPrecondition, path_,
                 " is in use: stop the gateway that has it, or use another state directory");
  }
  return Error(kInternal, path_, ": ", cause);
}

}  // namespace weft::resources
