#include "service/manifest/new_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "dataplane/base/unique_fd.h"
#include "service/text/quote.h"

namespace weft::ctl {

absl::Status WriteNewFile(const std::string& path, const std::string& content) {
  const UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  bool written = file.valid();
  for (std::string_view rest = content; written && !rest.empty();) {
    const ssize_t count = write(file.get(), rest.data(), rest.size());
    written = count > 0;
    if (written) rest.remove_prefix(count);
  }
  if (written && fsync(file.get()) == 0) return absl::OkStatus();
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot write " + text::Quote(path));
}

absl::Status ReplaceFile(const std::string& path, const std::string& draft,
                         const std::string& content) {
  absl::Status status = WriteNewFile(draft, content);
  if (status.ok() && std::rename(draft.c_str(), path.c_str()) != 0) {
    const int error = errno;
    status = absl::ErrnoToStatus(error, "cannot replace " + text::Quote(path));
  }
  if (!status.ok()) unlink(draft.c_str());
  return status;
}

}  // namespace weft::ctl
