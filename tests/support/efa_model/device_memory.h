// The memory behind an open device. The keys by which a program maps queues are offsets into it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace weft::efa_model {

// It is a sparse file, in which no offset is used twice.
class DeviceMemory {
 public:
  DeviceMemory();
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  int fd() const { return fd_; }
  uint64_t Reserve(size_t bytes);

 private:
  int fd_;
  uint64_t used_ = 0;
};

// Zeroed pages of that file, which are given back with this.
class Pages {
 public:
  Pages(DeviceMemory& memory, size_t bytes);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  uint64_t offset() const { return offset_; }
  size_t size() const { return size_; }
  std::byte* data() const { return data_; }
  template <typename T>
  T& As() const {
    return *reinterpret_cast<T*>(data_);
  }

 private:
  size_t size_;
  uint64_t offset_;
  std::byte* data_;
};

}  // namespace weft::efa_model
