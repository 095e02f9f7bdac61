// fi_mr(3), fi_rma(3) and fi_atomic(3).

#include <algorithm>
#include <array>

#include "tests/libfabric/fixture.h"

namespace weft::testing {
namespace {

constexpr uint64_t kRemoteAccess = FI_REMOTE_READ | FI_REMOTE_WRITE;

// The arguments of any way to read or write.
struct RmaCall {
  fid_ep* ep;
  Bytes& bytes;
  fi_addr_t peer;
  uint64_t at;
  uint64_t key;
  void* context;
  std::vector<iovec> pieces = Pieces(bytes);
  void* start = bytes.data();
  size_t size = bytes.size();
  fi_rma_iov ranges[2] = {{at, size / 3, key}, {at + size / 3, size - size / 3, key}};
  fi_msg_rma message{pieces.data(), nullptr, pieces.size(), peer, ranges, 2, context, kData};
};

struct RmaVariant {
  const char* name;
  uint64_t traits;  // FI_READ or FI_WRITE, and FI_INJECT, FI_COMPLETION and FI_REMOTE_CQ_DATA.
  ssize_t (*post)(const RmaCall&);
};

#define RMA_VARIANT(traits, function, ...)                           \
  {                                                                  \
#function "(" #__VA_ARGS__ ")", traits,                          \
        [](const RmaCall& c) { return function(c.ep, __VA_ARGS__); } \
  }

constexpr uint64_t kRead = FI_READ | FI_COMPLETION;
constexpr uint64_t kWrite = FI_WRITE | FI_COMPLETION;

const RmaVariant kVariants[] = {
    RMA_VARIANT(kRead, fi_read, c.start, c.size, nullptr, c.peer, c.at, c.key, c.context),
    RMA_VARIANT(kRead, fi_readv, c.pieces.data(), nullptr, 3, c.peer, c.at, c.key, c.context),
    RMA_VARIANT(kRead, fi_readmsg, &c.message, 0),
    RMA_VARIANT(kWrite, fi_write, c.start, c.size, nullptr, c.peer, c.at, c.key, c.context),
    RMA_VARIANT(kWrite, fi_writev, c.pieces.data(), nullptr, 3, c.peer, c.at, c.key, c.context),
    RMA_VARIANT(kWrite | FI_REMOTE_CQ_DATA, fi_writedata, c.start, c.size, nullptr, kData, c.peer,
                c.at, c.key, c.context),
    RMA_VARIANT(kWrite, fi_writemsg, &c.message, FI_DELIVERY_COMPLETE),
    RMA_VARIANT(kWrite | FI_REMOTE_CQ_DATA, fi_writemsg, &c.message, FI_REMOTE_CQ_DATA | FI_FENCE),
    RMA_VARIANT(kWrite | FI_INJECT, fi_writemsg, &c.message, FI_INJECT),
    RMA_VARIANT(FI_WRITE | FI_INJECT, fi_inject_write, c.start, c.size, c.peer, c.at, c.key),
    RMA_VARIANT(FI_WRITE | FI_INJECT | FI_REMOTE_CQ_DATA, fi_inject_writedata, c.start, c.size,
                kData, c.peer, c.at, c.key),
};

WEFT_ROUTED_SUITE(Rma, kReliableRoutes);
WEFT_ROUTED_SUITE(Atomics, kReliableRoutes);
WEFT_ROUTED_SUITE(Cancels, kRdmRoutes);

TEST_P(Rma, EveryVariantWorksInEachModeOfRegistration) {
  constexpr size_t kMargin = 16;
  fid_cntr* accesses = nullptr;
  const auto access = [&](const RmaVariant& variant, size_t size) {
    SCOPED_TRACE(std::string(variant.name) + ", " + std::to_string(size));
    Bytes local = Pattern(size, 1);
    Bytes remote = Pattern(size + 2 * kMargin, 2);
    Bytes expected = remote;
    const bool writes = (variant.traits & FI_WRITE) != 0;
    if (writes) std::ranges::copy(local, expected.begin() + kMargin);
    const Window window = b().Expose(remote.data(), remote.size());
    const uint64_t before = fi_cntr_read(accesses);
    const RmaCall call{a().ep, local, a().peer, window.address + kMargin, window.key, Context()};
    ASSERT_EQ(variant.post(call), 0);
    if ((variant.traits & FI_INJECT) != 0) std::ranges::fill(local, 0);

    if ((variant.traits & FI_COMPLETION) != 0) {
      Expect(a().tx, call.context, FI_RMA | (writes ? FI_WRITE : FI_READ));
    }
    if ((variant.traits & FI_REMOTE_CQ_DATA) != 0) {
      EXPECT_EQ(Expect(b().rx, nullptr, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA).data, kData);
    }
    Until([&] { return fi_cntr_read(accesses) == before + 1; });
    EXPECT_TRUE(remote == expected);
    EXPECT_TRUE(writes || std::equal(local.begin(), local.end(), remote.begin() + kMargin));
    EXPECT_TRUE(Empty(a().tx) && Empty(b().rx));
    EXPECT_EQ(b().Close(&window.mr->fid), 0);
  };
  for (const int mode : {0, kVirtualAddresses, int{FI_MR_BASIC}, int{FI_MR_SCALABLE}}) {
    SCOPED_TRACE(mode);
    Pair({.mr_mode = mode}, [&](Party& party) { accesses = party.Count(kRemoteAccess); });
    for (const RmaVariant& variant : kVariants) {
      const bool inject = (variant.traits & FI_INJECT) != 0;
      for (const size_t size : {0, 30}) access(variant, size);
      access(variant, inject ? a().info->tx_attr->inject_size : 100'000);
    }
  }
}

TEST_P(Rma, TheLongestListOverTwoRegistrationsIsOneAccess) {
  constexpr size_t kPage = 100;
  fid_cntr* accesses = nullptr;
  Pair({.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_RMA_EVENT},
       [&](Party& party) { accesses = party.Count(kRemoteAccess); });
  const size_t count = a().info->tx_attr->rma_iov_limit;
  ASSERT_EQ(count, 1024);
  ASSERT_EQ(a().info->tx_attr->iov_limit, count);
  Bytes local = Pattern(count * kPage);
  Bytes remote(local.size());
  const size_t half = remote.size() / 2;
  const Window windows[] = {b().Expose(remote.data(), half), b().Expose(&remote[half], half)};
  // Both lists run backwards, so nothing merges, and each page keeps its place.
  std::vector<iovec> pieces;
  std::vector<fi_rma_iov> ranges;
  for (size_t end = local.size(); end != 0; end -= kPage) {
    const size_t at = end - kPage;
    pieces.push_back({&local[at], kPage});
    ranges.push_back({windows[at / half].address + at % half, kPage, windows[at / half].key});
  }
  fi_msg_rma message{pieces.data(), nullptr, count, a().peer, ranges.data(), count, Context()};
  ASSERT_EQ(fi_writemsg(a().ep, &message, 0), 0);
  Expect(a().tx, message.context, FI_RMA | FI_WRITE);
  EXPECT_TRUE(remote == local);
  std::ranges::fill(local, 0);
  ASSERT_EQ(fi_readmsg(a().ep, &message, 0), 0);
  Expect(a().tx, message.context, FI_RMA | FI_READ);
  EXPECT_TRUE(local == remote);
  Until([&] { return fi_cntr_read(accesses) >= 2; });
  EXPECT_EQ(fi_cntr_read(accesses), 2);
  ++message.rma_iov_count;
  EXPECT_EQ(fi_readmsg(a().ep, &message, 0), -FI_EINVAL);
}

TEST_P(Cancels, WhatHasBegunEndsWhileThePeerIsStopped) {
  // These capabilities start no thread, so a party that is not polled has stopped.
  Pair({.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC, .wait = FI_WAIT_UNSPEC});
  Bytes local(40 << 20);
  Bytes remote(local.size());
  const Window window = b().Expose(remote.data(), remote.size());
  void* theirs = Context();
  ASSERT_EQ(fi_tsend(b().ep, remote.data(), remote.size(), nullptr, b().peer, 1, theirs), 0);
  const fi_msg_tagged peek{.addr = FI_ADDR_UNSPEC, .tag = 1, .context = Context()};
  do {
    ASSERT_EQ(fi_trecvmsg(a().ep, &peek, FI_PEEK), 0);
    b().Progress();
  } while (Next(a().rx).err == FI_ENOMSG);

  const auto cancel = [&](fid_cq* queue, ssize_t posted, void* context) {
    ASSERT_EQ(posted, 0);
    ASSERT_EQ(fi_cancel(&a().ep->fid, context), 0);
    fi_cq_tagged_entry entry{};
    ASSERT_EQ(fi_cq_sread(queue, &entry, 1, nullptr, kPatienceMs), -FI_EAVAIL);
    ExpectFailure(queue, context, FI_ECANCELED);
  };
  fid_ep* ep = a().ep;
  void* mine = Context();
  void* bytes = local.data();
  const size_t size = local.size();
  const fi_addr_t peer = a().peer;
  const auto [mr, at, key] = window;
  cancel(a().tx, fi_read(ep, bytes, size, nullptr, peer, at, key, mine), mine);
  cancel(a().tx, fi_write(ep, bytes, size, nullptr, peer, at, key, mine), mine);
  cancel(a().tx, fi_atomic(ep, bytes, 1, nullptr, peer, at, key, FI_UINT8, FI_SUM, mine), mine);
  cancel(a().tx, fi_tsend(ep, bytes, size, nullptr, peer, 2, mine), mine);
  // The first cancel of a receive that has matched is what MPI_Cancel makes, and must lose nothing.
  ASSERT_EQ(fi_trecv(ep, bytes, size, nullptr, FI_ADDR_UNSPEC, 1, 0, mine), 0);
  ASSERT_EQ(fi_cancel(&ep->fid, mine), 0);
  EXPECT_TRUE(Empty(a().rx));
  cancel(a().rx, 0, mine);

  std::ranges::fill(local, 1);
  ExpectFailure(b().tx, theirs, FI_ECANCELED);
  Flush();
  EXPECT_TRUE(local == Bytes(size, 1) && remote == Bytes(size));
}

TEST_P(Rma, FaultsAtTheTargetAreErrorEntriesAndChangeNothing) {
  Pair();
  Bytes memory(64);
  const Window open = b().Expose(memory.data(), 32);
  const Window read_only = b().Expose(memory.data(), 32, FI_REMOTE_READ);
  const Window local_only = b().Expose(memory.data(), 32, FI_SEND | FI_RECV | FI_READ | FI_WRITE);
  const Window closed = b().Expose(memory.data(), 32);
  ASSERT_EQ(b().Close(&closed.mr->fid), 0);
  const std::pair<uint64_t, uint64_t> faults[] = {{open.key, 25},
                                                  {open.key, ~uint64_t{3}},
                                                  {read_only.key, 0},
                                                  {local_only.key, 0},
                                                  {closed.key, 0}};
  for (const auto& [key, offset] : faults) {
    void* context = Context();
    ASSERT_EQ(fi_write(a().ep, &kData, 8, nullptr, a().peer, offset, key, context), 0);
    const Entry entry = Next(a().tx);
    EXPECT_NE(entry.err, 0);
    EXPECT_EQ(entry.op_context, context);
    EXPECT_EQ(entry.flags, FI_RMA | FI_WRITE);
  }
  ASSERT_EQ(fi_inject_write(a().ep, &kData, 8, a().peer, 0, read_only.key), 0);
  ExpectFailure(a().tx, nullptr, FI_EACCES);
  EXPECT_EQ(memory, Bytes(64));
  Flush();
}

TEST_P(Rma, AFencedOrOrderedSendArrivesAfterTheWrite) {
  for (const bool fenced : {true, false}) {
    Pair({.order = fenced ? FI_ORDER_SAS : FI_ORDER_SAW | FI_ORDER_WAW});
    const Bytes local = Pattern(2 << 20);
    Bytes remote(local.size());
    const Window window = b().Expose(remote.data(), remote.size());
    const fi_msg send{.addr = a().peer};
    ASSERT_EQ(fi_recv(b().ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr), 0);
    ASSERT_EQ(fi_write(a().ep, local.data(), local.size(), nullptr, a().peer, 0, window.key, this),
              0);
    ASSERT_EQ(fi_sendmsg(a().ep, &send, fenced ? FI_FENCE : 0), 0);
    Expect(b().rx, nullptr, FI_MSG | FI_RECV);
    EXPECT_TRUE(remote == local);
    for (int i = 0; i < 2; ++i) EXPECT_EQ(Next(a().tx).err, 0);
  }
}

TEST_P(Rma, ACounterOfARegistrationCountsWritesToIt) {
  Pair();
  std::array<uint64_t, 2> words{};
  const Window counted = b().Expose(&words[0], 8);
  const Window other = b().Expose(&words[1], 8);
  fid_cntr* counter = b().OpenCounter();
  ASSERT_EQ(fi_mr_bind(counted.mr, &counter->fid, FI_REMOTE_WRITE), 0);
  ASSERT_EQ(fi_mr_enable(counted.mr), 0);
  for (const Window& window : {other, counted}) {
    ASSERT_EQ(fi_write(a().ep, &kData, 8, nullptr, a().peer, 0, window.key, nullptr), 0);
    Expect(a().tx, nullptr, FI_RMA | FI_WRITE);
  }
  EXPECT_EQ(fi_cntr_read(counter), 1);
  EXPECT_EQ(b().Close(&counter->fid), -FI_EBUSY);
}

TEST_F(Provider, EachWayToRegisterKeepsTheCallersKey) {
  Pair();
  std::array<uint64_t, 3> words{};
  const iovec second{&words[1], 8};
  const iovec third{&words[2], 8};
  const fi_mr_attr attributes{
      .mr_iov = &third, .iov_count = 1, .access = kRemoteAccess, .requested_key = 2};
  std::array<fid_mr*, 3> mrs{};
  ASSERT_EQ(fi_mr_reg(b().domain, &words[0], 8, kRemoteAccess, 0, 0, 0, &mrs[0], nullptr), 0);
  ASSERT_EQ(fi_mr_regv(b().domain, &second, 1, kRemoteAccess, 0, 1, 0, &mrs[1], nullptr), 0);
  ASSERT_EQ(fi_mr_regattr(b().domain, &attributes, 0, &mrs[2]), 0);
  for (uint64_t key = 0; key < mrs.size(); ++key) {
    b().Own(&mrs[key]->fid);
    EXPECT_EQ(fi_mr_key(mrs[key]), key);
    ASSERT_EQ(fi_write(a().ep, &kData, 8, nullptr, a().peer, 0, key, nullptr), 0);
    Expect(a().tx, nullptr, FI_RMA | FI_WRITE);
    EXPECT_EQ(words[key], kData);
  }
  fid_mr* duplicate = nullptr;
  EXPECT_EQ(fi_mr_regattr(b().domain, &attributes, 0, &duplicate), -FI_ENOKEY);
}

TEST_F(Provider, BasicRegistrationChoosesItsOwnKeys) {
  Party& party = Join({.mr_mode = FI_MR_BASIC});
  uint64_t word = 0;
  const auto key = [&] {
    return fi_mr_key(party.Open<fid_mr>(fi_mr_reg, party.domain, &word, 8, kRemoteAccess, 0, 7, 0));
  };
  EXPECT_NE(key(), key());
}

// What the pseudo-code of fi_atomic(3) leaves at the target.
template <typename T>
T Apply(fi_op op, T target, T operand, T compare) {
  const auto bits = [](T value) { return static_cast<uint64_t>(value); };
  switch (op) {
    case FI_MIN:
      return std::min(target, operand);
    case FI_MAX:
      return std::max(target, operand);
    case FI_SUM:
      return target + operand;
    case FI_PROD:
      return target * operand;
    case FI_LOR:
      return target != 0 || operand != 0;
    case FI_LAND:
      return target != 0 && operand != 0;
    case FI_LXOR:
      return (target != 0) != (operand != 0);
    case FI_BOR:
      return bits(target) | bits(operand);
    case FI_BAND:
      return bits(target) & bits(operand);
    case FI_BXOR:
      return bits(target) ^ bits(operand);
    case FI_ATOMIC_WRITE:
      return operand;
    case FI_CSWAP:
      return compare == target ? operand : target;
    case FI_CSWAP_NE:
      return compare != target ? operand : target;
    case FI_CSWAP_LE:
      return compare <= target ? operand : target;
    case FI_CSWAP_LT:
      return compare < target ? operand : target;
    case FI_CSWAP_GE:
      return compare >= target ? operand : target;
    case FI_CSWAP_GT:
      return compare > target ? operand : target;
    case FI_MSWAP:
      return (bits(operand) & bits(compare)) | (bits(target) & ~bits(compare));
    default:
      return target;
  }
}

enum class Form { kPlain, kFetch, kCompare };
enum class Spelling { kBuffer, kVector, kMessage, kInject };

struct Atomic {
  Form form;
  Spelling spelling;
  fi_datatype type;
  fi_op op;
};

bool Exists(const Atomic& atomic) {
  const fi_op op = atomic.op;
  const bool on_bits = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
  return !(on_bits && atomic.type >= FI_FLOAT) &&
         (op >= FI_CSWAP) == (atomic.form == Form::kCompare) &&
         !(op == FI_ATOMIC_READ && atomic.form == Form::kPlain);
}

// Four elements, and the same as a list.
template <typename T>
struct Elements {
  std::array<T, 4> values;
  fi_ioc list[2] = {{&values[0], 1}, {&values[1], 3}};
};

template <typename T>
ssize_t Post(const Atomic& atomic, const Party& from, const Window& to, Elements<T>& operand,
             Elements<T>& compare, Elements<T>& result, void* context) {
  const auto [form, spelling, type, op] = atomic;
  const fi_rma_ioc ranges[] = {{to.address, 2, to.key}, {to.address + 2 * sizeof(T), 2, to.key}};
  const fi_msg_atomic message{operand.list, nullptr, 2, from.peer, ranges, 2, type, op, context};
  const T* source = op == FI_ATOMIC_READ ? nullptr : operand.values.data();
  if (spelling == Spelling::kInject) {
    return fi_inject_atomic(from.ep, source, 4, from.peer, to.address, to.key, type, op);
  }
  if (spelling == Spelling::kMessage) {
    if (form == Form::kPlain) return fi_atomicmsg(from.ep, &message, 0);
    if (form == Form::kFetch) {
      return fi_fetch_atomicmsg(from.ep, &message, result.list, nullptr, 2, 0);
    }
    return fi_compare_atomicmsg(from.ep, &message, compare.list, nullptr, 2, result.list, nullptr,
                                2, 0);
  }
  const auto call = [&](auto function, auto... buffers) {
    return function(from.ep, buffers..., from.peer, to.address, to.key, atomic.type, atomic.op,
                    context);
  };
  if (spelling == Spelling::kVector) {
    if (form == Form::kPlain) return call(fi_atomicv, operand.list, nullptr, 2);
    if (form == Form::kFetch) {
      return call(fi_fetch_atomicv, operand.list, nullptr, 2, result.list, nullptr, 2);
    }
    return call(fi_compare_atomicv, operand.list, nullptr, 2, compare.list, nullptr, 2, result.list,
                nullptr, 2);
  }
  if (form == Form::kPlain) return call(fi_atomic, source, 4, nullptr);
  if (form == Form::kFetch)
    return call(fi_fetch_atomic, source, 4, nullptr, &result.values, nullptr);
  return call(fi_compare_atomic, source, 4, nullptr, &compare.values, nullptr, &result.values,
              nullptr);
}

// Calls `visit` with every combination, whether it exists or not.
void ForEachAtomic(fi_datatype type, const std::function<void(const Atomic&)>& visit) {
  for (const Form form : {Form::kPlain, Form::kFetch, Form::kCompare}) {
    for (const Spelling spelling :
         {Spelling::kBuffer, Spelling::kVector, Spelling::kMessage, Spelling::kInject}) {
      if (spelling == Spelling::kInject && form != Form::kPlain) continue;
      for (int op = FI_MIN; op <= FI_MSWAP; ++op) {
        SCOPED_TRACE(::testing::Message()
                     << "form " << static_cast<int>(form) << ", spelling "
                     << static_cast<int>(spelling) << ", type " << type << ", op " << op);
        visit({form, spelling, type, static_cast<fi_op>(op)});
      }
    }
  }
}

TEST_P(Atomics, EveryVariantAppliesEveryOperationToEveryType) {
  fid_cntr* done = nullptr;
  Pair({.mr_mode = kVirtualAddresses}, [&](Party& party) {
    if (done == nullptr) done = party.Count(FI_READ | FI_WRITE);
  });
  const auto check = [&]<typename T>(fi_datatype type, T minus_two) {
    const std::array<T, 4> before = {6, 0, 9, minus_two};
    std::array<T, 4> target{};
    const Window window = b().Expose(&target, sizeof(target));
    ForEachAtomic(type, [&](const Atomic& atomic) {
      Elements<T> operand{{3, 5, 0, 1}};
      Elements<T> compare{{6, 1, 4, 2}};
      Elements<T> result{};
      target = before;
      void* context = Context();
      const uint64_t count = fi_cntr_read(done);
      const ssize_t posted = Post(atomic, a(), window, operand, compare, result, context);
      ASSERT_EQ(posted == 0, Exists(atomic)) << posted;
      if (posted != 0) return;
      const bool fetches = atomic.form != Form::kPlain;
      if (atomic.spelling != Spelling::kInject) {
        Expect(a().tx, context, FI_ATOMIC | (fetches ? FI_READ : FI_WRITE));
      }
      Until([&] { return fi_cntr_read(done) == count + 1; });
      for (size_t i = 0; i < target.size(); ++i) {
        EXPECT_EQ(target[i], Apply(atomic.op, before[i], operand.values[i], compare.values[i]));
      }
      EXPECT_TRUE(!fetches || result.values == before);
    });
    EXPECT_EQ(b().Close(&window.mr->fid), 0);
  };
  check(FI_INT8, int8_t{-2});
  check(FI_UINT8, static_cast<uint8_t>(-2));
  check(FI_INT16, int16_t{-2});
  check(FI_UINT16, static_cast<uint16_t>(-2));
  check(FI_INT32, int32_t{-2});
  check(FI_UINT32, static_cast<uint32_t>(-2));
  check(FI_INT64, int64_t{-2});
  check(FI_UINT64, static_cast<uint64_t>(-2));
  check(FI_FLOAT, -2.0F);
  check(FI_DOUBLE, -2.0);
}

TEST_P(Atomics, TheLargestValidCountWorksAndCarriesData) {
  Pair();
  size_t count = 0;
  ASSERT_EQ(fi_atomicvalid(a().ep, FI_UINT8, FI_SUM, &count), 0);
  Bytes operand = Pattern(count + 1);
  Bytes target(count + 1);
  const Window window = b().Expose(target.data(), target.size());
  EXPECT_LT(fi_atomic(a().ep, operand.data(), count + 1, nullptr, a().peer, 0, window.key, FI_UINT8,
                      FI_SUM, nullptr),
            0);
  const fi_ioc list{operand.data(), count};
  const fi_rma_ioc range{0, count, window.key};
  const fi_msg_atomic message{&list, nullptr,  1,      a().peer, &range,
                              1,     FI_UINT8, FI_SUM, this,     kData};
  ASSERT_EQ(fi_atomicmsg(a().ep, &message, FI_REMOTE_CQ_DATA), 0);
  EXPECT_EQ(Expect(b().rx, nullptr, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA).data, kData);
  Expect(a().tx, this, FI_ATOMIC | FI_WRITE);
  operand.back() = 0;
  EXPECT_EQ(target, operand);
}

TEST_F(Provider, QueriesTellWhichAtomicsExist) {
  Pair();
  for (int type = FI_INT8; type <= FI_LONG_DOUBLE_COMPLEX; ++type) {
    ForEachAtomic(static_cast<fi_datatype>(type), [&](const Atomic& atomic) {
      const int expected = type <= FI_DOUBLE && Exists(atomic) ? 0 : -FI_EOPNOTSUPP;
      const auto form = static_cast<size_t>(atomic.form);
      const std::array valid = {fi_atomicvalid, fi_fetch_atomicvalid, fi_compare_atomicvalid};
      const std::array<uint64_t, 3> flags = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};
      size_t count = 0;
      fi_atomic_attr attributes{};
      EXPECT_EQ(valid[form](a().ep, atomic.type, atomic.op, &count), expected);
      EXPECT_EQ(fi_query_atomic(a().domain, atomic.type, atomic.op, &attributes, flags[form]),
                expected);
      if (expected != 0) return;
      EXPECT_GT(count, 0);
      EXPECT_EQ(attributes.count, count);
      EXPECT_EQ(attributes.size, (std::array{1, 1, 2, 2, 4, 4, 8, 8, 4, 8}[type]));
    });
  }
}

}  // namespace
}  // namespace weft::testing
