// Who may close when: objects that others rest on, and lists of those that are open.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

namespace weft::fi {

// An object that refuses to close while a Use refers to it.
class Used {
 public:
  Used() = default;
  Used(const Used&) = delete;
  Used& operator=(const Used&) = delete;

  size_t users() const { return users_.load(); }

 private:
  template <typename Object>
  friend class Use;

  std::atomic<size_t> users_ = 0;
};

template <typename Object>
class Use {
 public:
  Use() = default;
  explicit Use(Object* object) : object_(object), used_(object) {
    if (used_ != nullptr) ++used_->users_;
  }
  Use(Use&& other) noexcept { *this = std::move(other); }
  Use& operator=(Use&& other) noexcept {
    std::swap(object_, other.object_);
    std::swap(used_, other.used_);
    return *this;
  }
  ~Use() {
    if (used_ != nullptr) --used_->users_;
  }

  explicit operator bool() const { return object_ != nullptr; }
  Object* get() const { return object_; }
  Object* operator->() const { return object_; }
  Object& operator*() const { return *object_; }

 private:
  Object* object_ = nullptr;
  Used* used_ = nullptr;  // This is the object again, for code in which its type is incomplete.
};

// Lists its owner among the process's open objects of that type. An fi_info may outlive what it
// points to, so its pointers are looked up here before they are followed.
template <typename Object>
class Listed {
 public:
  explicit Listed(Object* object) : object_(object) {
    const std::lock_guard lock(All().mutex);
    All().objects.push_back(object);
  }
  Listed(const Listed&) = delete;
  Listed& operator=(const Listed&) = delete;
  ~Listed() {
    const std::lock_guard lock(All().mutex);
    std::erase(All().objects, object_);
  }

  // Returns the oldest object that `matches`, or null. None closes while `matches` runs.
  template <typename Predicate>
  static Object* Find(Predicate matches) {
    const std::lock_guard lock(All().mutex);
    const auto found = std::ranges::find_if(All().objects, matches);
    return found == All().objects.end() ? nullptr : *found;
  }

 private:
  struct List {
    std::mutex mutex;
    std::vector<Object*> objects;
  };

  // The list is never destroyed, because programs close objects in their exit handlers.
  static List& All() {
    static auto* const list = new List;
    return *list;
  }

  Object* object_;
};

}  // namespace weft::fi
