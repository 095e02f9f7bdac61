#include "dataplane/link/rdma/read_rails.h"

#include <algorithm>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/link/rdma/background.h"

namespace weft {
namespace {

// Nothing is ever received on a read queue, but the least depth that firmware accepts is not
// published.
constexpr uint32_t kUnusedReceiveDepth = 32;
// Borrowing serves long reads, whose pieces are few.
constexpr uint32_t kBorrowedDepth = 128;
// Borrowers leave most of a device's queue pairs to the fabrics that are yet to be made.
constexpr uint32_t kQueuePairsPerBorrower = 4;

}  // namespace

Result<std::shared_ptr<ReadRails>> ReadRails::Open(const std::shared_ptr<RdmaFabric>& fabric,
                                                   RailMask own) {
  const auto rails = ShareForBackgroundDeletion(std::unique_ptr<ReadRails>(new ReadRails(fabric)));
  own &= fabric->reading_rails();
  if (own == 0) return Status(ErrorCode::kNotSupported, "this node's devices have no RDMA read");
  const RailOutcome opened =
      OnRails(fabric->tenant(), own, [&](size_t index) { return rails->OpenRail(index, false); });
  if (opened.succeeded == 0) return opened.failure;
  return rails;
}

ReadRails::~ReadRails() {
  for (std::atomic<ReadRail*>& slot : rails_) {
    const std::unique_ptr<ReadRail> rail(slot.load());
    if (rail != nullptr && rail->borrowed) --rail->device->borrowers;
  }
}

Status ReadRails::OpenRail(size_t index, bool borrowed) {
  const std::shared_ptr<ProtectionDomain>& domain = fabric_->domain(index);
  const DeviceInfo& info = domain->info();
  const uint32_t depth = std::min({borrowed ? kBorrowedDepth : kMaxPiecesPerRail,
                                   info.max_send_depth, info.max_completions / 2});
  const QueuePairShape shape{QueuePairShape::Use::kReads, depth, kUnusedReceiveDepth};
  WEFT_ASSIGN_OR_RETURN(auto keeper, QueuePairKeeper::Create(domain, shape));
  rails_[index].store(new ReadRail{.fabric = fabric_.get(),
                                   .index = index,
                                   .device = &domain->device(),
                                   .depth = depth,
                                   .borrowed = borrowed,
                                   .keeper = std::move(keeper)},
                      std::memory_order_release);
  return {};
}

void ReadRails::Widen() {
  if (std::exchange(widened_, true)) return;
  RailMask others = fabric_->reading_rails();
  for (size_t index = 0; index < fabric_->rail_count(); ++index) {
    if (at(index) != nullptr) others &= ~BitOf(index);
  }
  if (others == 0) return;
  PrepareInBackground(fabric_->tenant(), [self = shared_from_this(), others] {
    OnRails(self->fabric_->tenant(), others, [&](size_t index) {
      RdmaDevice& device = self->fabric_->domain(index)->device();
      const bool has_room =
          ++device.borrowers <= device.info().max_queue_pairs / kQueuePairsPerBorrower;
      if (!has_room || !self->OpenRail(index, true).ok()) --device.borrowers;
      return Status();
    });
  });
}

}  // namespace weft
