// The buffers of one call, as libweft takes them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

#include "api/python/native/held_buffers.h"
#include "api/python/native/parts.h"
#include "api/python/native/values.h"
#include "weft/buffer.h"

namespace weft::python {

template <typename Void>
class LocalSide {
 public:
  LocalSide() = default;
  // `given` is a buffer, a selection of one, or a list of those.
  LocalSide(HeldBuffers& held, py::handle given) {
    if (IsList(given)) {
      ForEachItem(given, [&](py::handle item) { AddItem(held, item); });
    } else {
      AddItem(held, given);
    }
  }

  // Adds a view that is held already.
  void AddView(const Py_buffer& view) {
    if (PyBuffer_IsContiguous(&view, 'C') != 0) {
      return AddPiece({view.buf, static_cast<size_t>(view.len)});
    }
    std::vector<Axis> axes;
    // An axis that runs backwards has elements below the first.
    int64_t below = 0;
    for (int axis = 0; axis < view.ndim; ++axis) {
      axes.emplace_back(view.shape[axis], view.strides[axis]);
      below -= std::min<int64_t>(0, (view.shape[axis] - 1) * view.strides[axis]);
    }
    const Parts elements = Parts::OfArray(below, view.itemsize, axes);
    AddParts({static_cast<std::byte*>(view.buf) - below, elements.end()}, elements);
  }

  BasicBuffers<Void> buffers() const {
    if (!strides_.empty()) return strides_;
    if (!pieces_.empty()) return pieces_;
    return {lone_.data(), lone_.size()};
  }

 private:
  static constexpr bool kWritable = !std::is_const_v<Void>;

  void AddItem(HeldBuffers& held, py::handle item) {
    const SelectionValue selection = ToSelection(item);
    if (selection.parts == nullptr) return AddView(held.Add(item, kWritable));
    const Buffer whole = held.AddContiguous(selection.memory, kWritable);
    if (selection.parts->end() > whole.size()) {
      throw Error(ErrorCode::kOutOfRange, "parts that end at byte " +
                                              std::to_string(selection.parts->end()) +
                                              " lie outside the local buffer of " +
                                              std::to_string(whole.size()) + " bytes");
    }
    AddParts(whole, *selection.parts);
  }

  void AddParts(Buffer memory, const Parts& parts) {
    parts.ForEach([&](const Stride& stride) {
      if (stride.count == 1) return AddPiece({memory.data() + stride.start, stride.size});
      if (strides_.empty()) {
        if (pieces_.empty()) AddAsStride(lone_);
        for (const BasicBuffer<Void>& piece : pieces_) AddAsStride(piece);
      }
      strides_.push_back({memory, stride});
    });
  }

  void AddPiece(BasicBuffer<Void> piece) {
    if (!strides_.empty()) {
      AddAsStride(piece);
    } else if (lone_.size() == 0) {
      lone_ = piece;
    } else {
      if (pieces_.empty()) pieces_.push_back(lone_);
      pieces_.push_back(piece);
    }
  }

  void AddAsStride(BasicBuffer<Void> piece) {
    if (piece.size() != 0) strides_.push_back({piece, {.size = piece.size(), .count = 1}});
  }

  // The last of these three that is in use holds all the buffers. Each costs more than the one
  // before, and a lone buffer takes libweft's quick paths.
  BasicBuffer<Void> lone_;
  std::vector<BasicBuffer<Void>> pieces_;
  std::vector<BasicStridedBuffer<Void>> strides_;
};

}  // namespace weft::python
