// What libfabric's tables of function pointers are filled with.
#pragma once

#include <rdma/fabric.h>

#include <array>
#include <exception>
#include <new>
#include <system_error>
#include <type_traits>

#include "api/libfabric/errors.h"

namespace weft::fi {

// This template can fill any entry of any table.
template <typename Result, typename... Arguments>
Result NotImplemented(Arguments... /*unused*/) {
  return -FI_ENOSYS;
}

// One of libfabric's tables, followed by entries for the calls that later releases append to it.
template <typename Ops>
class OpsTable {
 public:
  constexpr explicit OpsTable(const Ops& ops) : ops_(ops) {
    ops_.size = sizeof(OpsTable);
    later_.fill(NotImplemented);
  }

  // libfabric's pointers are not const, but nothing writes through them.
  Ops* get() const { return const_cast<Ops*>(&ops_); }

 private:
  Ops ops_;
  std::array<ssize_t (*)(), 16> later_{};
};

// Returns the object behind a descriptor. Each derives from its libfabric struct, which it names
// Fid.
template <typename Object, typename Descriptor>
Object* As(Descriptor* descriptor) {
  return static_cast<Object*>(reinterpret_cast<typename Object::Fid*>(descriptor));
}

// Returns null unless the descriptor is of the object's class.
template <typename Object, typename Descriptor>
Object* AsIf(Descriptor* descriptor) {
  const bool fits =
      descriptor != nullptr && reinterpret_cast<fid_t>(descriptor)->fclass == Object::kClass;
  return fits ? As<Object>(descriptor) : nullptr;
}

// Turns exceptions into error numbers. The unwinding of a cancelled thread passes through.
template <typename Function>
[[gnu::always_inline]] inline auto Guard(Function function) -> decltype(function()) {
  int result = 0;
  try {
    return function();
  } catch (const Error& error) {
    result = Refuse(ErrorNumber(error.code()), error.what());
  } catch (const std::system_error& error) {
    result = Refuse(error.code().value(), error.what());
  } catch (const std::bad_alloc&) {
    result = -FI_ENOMEM;
  } catch (const std::exception& error) {
    result = Refuse(FI_EOTHER, error.what());
  }
  if constexpr (std::is_pointer_v<decltype(function())>) {
    return nullptr;
  } else {
    return result;
  }
}

// Entry<&F>::Call is a function or a method F as libfabric calls it: guarded, and for a method with
// the object's descriptor first.
template <auto kFunction>
struct Entry;

template <typename Result, typename... Arguments, Result (*kFunction)(Arguments...)>
struct Entry<kFunction> {
  static Result Call(Arguments... arguments) {
    return Guard([&] { return kFunction(arguments...); });
  }
};

template <typename Result, typename Object, typename... Arguments,
          Result (Object::*kMethod)(Arguments...)>
struct Entry<kMethod> {
  template <typename Descriptor>
  static Result Call(Descriptor* descriptor, Arguments... arguments) {
    return Guard([&] { return (As<Object>(descriptor)->*kMethod)(arguments...); });
  }
};

// The table that every object has.
constexpr OpsTable<fi_ops> BaseTable(decltype(fi_ops::close) close,
                                     decltype(fi_ops::bind) bind = NotImplemented,
                                     decltype(fi_ops::control) control = NotImplemented) {
  return OpsTable<fi_ops>({.close = close,
                           .bind = bind,
                           .control = control,
                           .ops_open = NotImplemented,
                           .tostr = NotImplemented,
                           .ops_set = NotImplemented});
}

}  // namespace weft::fi
