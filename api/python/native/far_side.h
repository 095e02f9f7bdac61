// The memory that a read, a write or an atomic reaches, as libweft takes it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/python/native/parts.h"
#include "api/python/native/region_object.h"
#include "api/python/native/values.h"
#include "weft/operations.h"

namespace weft::python {

class FarSide {
 public:
  // `given` is a Region, a RemoteMemory, a selection of either, or a list of selections. All its
  // offsets count from `base`.
  FarSide(py::handle endpoint, py::handle given, uint64_t base) : base_(base) {
    if (IsList(given)) {
      ForEachItem(given, [&](py::handle item) { AddListed(endpoint, ToSelection(item)); });
      if (ranges_.empty()) RefuseList();
      return;
    }
    const SelectionValue selection = ToSelection(given);
    Open(endpoint, selection.memory);
    if (selection.parts == nullptr) return;
    stride_ = selection.parts->AsOneStride();
    if (stride_) {
      CheckedSum(base_, selection.parts->end());
      stride_->start += base_;
    } else {
      AddRanges(*selection.parts);
    }
  }

  Target target() const {
    if (stride_) return region_ ? Target(*region_, *stride_) : Target(peer_, key_, *stride_);
    if (!ranges_.empty()) return region_ ? Target(*region_, ranges_) : Target(peer_, ranges_);
    return region_ ? Target(*region_, base_) : Target(peer_, key_, base_);
  }

 private:
  [[noreturn]] static void RefuseList() {
    throw Error(ErrorCode::kInvalidArgument,
                "a list of targets must name one region, or one peer's keys");
  }

  void Open(py::handle endpoint, py::handle memory) {
    if (const std::optional<RemoteMemoryValue> remote = ToRemoteMemory(endpoint, memory)) {
      region_ = nullptr;
      peer_ = remote->peer;
      key_ = remote->key;
    } else if (IsRegion(memory)) {
      region_ = memory.cast<const RegionObject&>().handle.Share();
    } else {
      throw py::type_error(std::string("the target must be a Region or a RemoteMemory, not ") +
                           Py_TYPE(memory.ptr())->tp_name);
    }
  }

  void AddListed(py::handle endpoint, const SelectionValue& selection) {
    if (selection.parts == nullptr) {
      throw py::type_error(
          "a list of targets needs their sizes; make each with pages(), ranges() or shaped()");
    }
    const Region* const region = region_.get();
    const Peer peer = peer_;
    Open(endpoint, selection.memory);
    if (!ranges_.empty() && (region_.get() != region || peer_ != peer)) RefuseList();
    AddRanges(*selection.parts);
  }

  void AddRanges(const Parts& parts) {
    const uint64_t end = CheckedSum(base_, parts.end());
    // An empty selection still has its key and its place checked.
    if (parts.size() == 0) ranges_.push_back({end, 0, key_});
    if (ranges_.empty()) ranges_.reserve(std::min(parts.rows(), kMaxPieces));
    parts.ForEach([&](const Stride& stride) {
      if (stride.count > kMaxPieces || ranges_.size() + stride.count > kMaxPieces) {
        throw Error(ErrorCode::kInvalidArgument, "a target that is not one regular stride has " +
                                                     std::to_string(kMaxPieces) +
                                                     " ranges at most; take it in parts");
      }
      for (uint64_t i = 0; i < stride.count; ++i) {
        ranges_.push_back({base_ + stride.start + i * stride.step, stride.size, key_});
      }
    });
  }

  const uint64_t base_;
  std::shared_ptr<Region> region_;
  Peer peer_;
  uint64_t key_ = 0;
  // With neither of these, it is one range as long as the local buffers.
  std::optional<Stride> stride_;
  std::vector<RemoteRange> ranges_;
};

}  // namespace weft::python
