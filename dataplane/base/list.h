#pragma once

namespace weft {

template <typename T>
struct ListLinks {
  T* previous = nullptr;
  T* next = nullptr;
};

// A queue of objects that carry their own links, so that joining it allocates nothing.
template <typename T, ListLinks<T> T::*kLinks>
class List {
 public:
  bool empty() const { return first_ == nullptr; }
  T* first() const { return first_; }
  static T* Next(const T& item) { return (item.*kLinks).next; }

  // The item must be in this list or in none.
  bool Contains(const T& item) const {
    return first_ == &item || (item.*kLinks).previous != nullptr;
  }

  void PushBack(T& item) {
    item.*kLinks = {last_, nullptr};
    (last_ != nullptr ? (last_->*kLinks).next : first_) = &item;
    last_ = &item;
  }

  void Remove(T& item) {
    const ListLinks<T> links = item.*kLinks;
    (links.previous != nullptr ? (links.previous->*kLinks).next : first_) = links.next;
    (links.next != nullptr ? (links.next->*kLinks).previous : last_) = links.previous;
    item.*kLinks = {};
  }

  // Removes the first item, which there must be.
  void PopFront() {
    T* next = (first_->*kLinks).next;
    (first_->*kLinks).next = nullptr;
    (next != nullptr ? (next->*kLinks).previous : last_) = nullptr;
    first_ = next;
  }

  // Removes all items before `item`, or all if it is null. The caller has cleared their links.
  void DropBefore(T* item) {
    (item != nullptr ? (item->*kLinks).previous : last_) = nullptr;
    first_ = item;
  }

  void Include(T& item) {
    if (!Contains(item)) PushBack(item);
  }
  void Exclude(T& item) {
    if (Contains(item)) Remove(item);
  }

 private:
  T* first_ = nullptr;
  T* last_ = nullptr;
};

}  // namespace weft
