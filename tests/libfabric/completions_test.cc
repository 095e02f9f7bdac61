// fi_cq(3), fi_cntr(3), fi_poll(3), fi_trigger(3), and progress and threads from fi_domain(3).

#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <future>
#include <numeric>
#include <set>
#include <thread>

#include "tests/libfabric/fixture.h"

namespace weft::testing {
namespace {

WEFT_ROUTED_SUITE(Counters, kReliableRoutes);

void PostReceive(Party& party, void* context = nullptr) {
  Check(fi_recv(party.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context), "fi_recv");
}

bool Readable(int descriptor, int timeout_ms) {
  pollfd request{.fd = descriptor, .events = POLLIN};
  return poll(&request, 1, timeout_ms) == 1;
}

// The loop of fi_poll(3). Once the object has agreed to sleep, `cause` runs on another thread.
void SleepUntil(Party& party, fid* object, const std::function<void()>& cause,
                const std::function<bool()>& done) {
  int descriptor = -1;
  ASSERT_EQ(fi_control(object, FI_GETWAIT, &descriptor), 0);
  std::jthread other;
  while (!done()) {
    const int result = fi_trywait(party.fabric, &object, 1);
    if (result == -FI_EAGAIN) continue;
    ASSERT_EQ(result, 0);
    if (!other.joinable()) other = std::jthread(cause);
    ASSERT_TRUE(Readable(descriptor, kPatienceMs));
  }
  EXPECT_TRUE(other.joinable());
}

// A pair whose `b` receives into a queue and a counter of the test's choice.
class Waiting : public Routed {
 protected:
  void Start(fi_wait_obj wait, fi_wait_obj of_set = FI_WAIT_NONE) {
    sender_ = &Join();
    sender_->OpenEndpoint();
    Check(fi_enable(sender_->ep), "fi_enable");
    Party& party = Join({}, gateway_of_b_);
    set_ = wait == FI_WAIT_SET ? party.OpenWaitSet(of_set) : nullptr;
    party.rx = party.OpenQueue({.format = FI_CQ_FORMAT_TAGGED, .wait_obj = wait, .wait_set = set_});
    party.OpenEndpoint();
    counter_ = party.OpenCounter(wait, set_);
    Check(fi_ep_bind(party.ep, &counter_->fid, FI_RECV), "fi_ep_bind");
    Check(fi_enable(party.ep), "fi_enable");
    Introduce(*sender_, party);
    receiver_ = &party;
    PostReceive(party);
  }

  std::jthread SendAside() { return std::jthread(send_); }

  Party* sender_ = nullptr;
  Party* receiver_ = nullptr;
  fid_wait* set_ = nullptr;
  fid_cntr* counter_ = nullptr;
  const std::function<void()> send_ = [this] {
    Check(fi_inject(sender_->ep, nullptr, 0, sender_->peer), "fi_inject");
    // Closing flushes it, and leaves the sender with nothing that needs progress.
    EXPECT_EQ(sender_->Close(&sender_->ep->fid), 0);
  };
};
INSTANTIATE_TEST_SUITE_P(, Waiting, ::testing::ValuesIn(kRdmRoutes),
                         ::testing::PrintToStringParamName());

constexpr fi_wait_obj kWaitObjects[] = {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_MUTEX_COND,
                                        FI_WAIT_YIELD, FI_WAIT_POLLFD};

TEST_P(Waiting, AQueueBlocksOnEachWaitObject) {
  for (const fi_wait_obj wait : kWaitObjects) {
    SCOPED_TRACE(wait);
    Start(wait);
    fi_cq_tagged_entry entry;
    fi_addr_t source = FI_ADDR_NOTAVAIL;
    EXPECT_EQ(fi_cq_sread(receiver_->rx, &entry, 1, nullptr, 1), -FI_EAGAIN);
    const std::jthread sender = SendAside();
    EXPECT_EQ(fi_cq_sreadfrom(receiver_->rx, &entry, 1, &source, nullptr, kPatienceMs), 1);
    EXPECT_EQ(source, receiver_->peer);
  }
}

TEST_P(Waiting, ACounterBlocksOnEachWaitObject) {
  for (const fi_wait_obj wait : kWaitObjects) {
    SCOPED_TRACE(wait);
    Start(wait);
    EXPECT_EQ(fi_cntr_wait(counter_, 1, 1), -FI_ETIMEDOUT);
    const std::jthread sender = SendAside();
    EXPECT_EQ(fi_cntr_wait(counter_, 1, kPatienceMs), 0);
  }
}

TEST_P(Waiting, AWaitSetBlocksOnEachWaitObject) {
  for (const fi_wait_obj wait : kWaitObjects) {
    SCOPED_TRACE(wait);
    Start(FI_WAIT_SET, wait);
    Until([&] { return fi_wait(set_, 1) == -FI_ETIMEDOUT; });
    const std::jthread sender = SendAside();
    do {
      ASSERT_EQ(fi_wait(set_, kPatienceMs), 0);
    } while (Empty(receiver_->rx));
    EXPECT_EQ(receiver_->Close(&set_->fid), -FI_EBUSY);
  }
}

TEST_P(Waiting, DescriptorsWakeAProgramThatHasTriedToWait) {
  const auto received = [&] { return !Empty(receiver_->rx); };
  Start(FI_WAIT_FD);
  SleepUntil(*receiver_, &receiver_->rx->fid, send_, received);
  Start(FI_WAIT_FD);
  SleepUntil(*receiver_, &counter_->fid, send_, [&] { return fi_cntr_read(counter_) == 1; });
  Start(FI_WAIT_SET, FI_WAIT_FD);
  SleepUntil(*receiver_, &set_->fid, send_, received);
}

TEST_P(Waiting, TryWaitRefusesWhileAnEntryIsUnread) {
  Start(FI_WAIT_FD);
  const std::jthread sender = SendAside();
  ASSERT_EQ(fi_cntr_wait(counter_, 1, kPatienceMs), 0);
  fid* queue = &receiver_->rx->fid;
  for (int i = 0; i < 2; ++i) EXPECT_EQ(fi_trywait(receiver_->fabric, &queue, 1), -FI_EAGAIN);
  EXPECT_FALSE(Empty(receiver_->rx));
}

TEST_P(Waiting, AListOfDescriptorsWakesAProgram) {
  Start(FI_WAIT_POLLFD);
  fid* queue = &receiver_->rx->fid;
  fi_wait_obj kind = FI_WAIT_NONE;
  ASSERT_EQ(fi_control(queue, FI_GETWAITOBJ, &kind), 0);
  EXPECT_EQ(kind, FI_WAIT_POLLFD);
  fi_wait_pollfd list{};
  ASSERT_EQ(fi_control(queue, FI_GETWAIT, &list), -FI_ETOOSMALL);
  std::vector<pollfd> descriptors(list.nfds);
  list.fd = descriptors.data();
  ASSERT_EQ(fi_control(queue, FI_GETWAIT, &list), 0);
  while (fi_trywait(receiver_->fabric, &queue, 1) != 0) ASSERT_TRUE(Empty(receiver_->rx));
  const std::jthread sender = SendAside();
  EXPECT_GE(poll(list.fd, list.nfds, kPatienceMs), 1);
  EXPECT_EQ(fi_cntr_wait(counter_, 1, kPatienceMs), 0);
}

TEST_P(Waiting, AConditionVariableWakesAProgram) {
  Start(FI_WAIT_MUTEX_COND);
  fid* queue = &receiver_->rx->fid;
  fi_mutex_cond pair{};
  ASSERT_EQ(fi_control(queue, FI_GETWAIT, &pair), 0);
  timespec deadline{};
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += kPatienceMs / 1000;
  std::jthread sender;
  int result = 0;
  while (result == 0 && Empty(receiver_->rx)) {
    pthread_mutex_lock(pair.mutex);
    if (fi_trywait(receiver_->fabric, &queue, 1) == 0) {
      if (!sender.joinable()) sender = SendAside();
      result = pthread_cond_timedwait(pair.cond, pair.mutex, &deadline);
    }
    pthread_mutex_unlock(pair.mutex);
  }
  EXPECT_EQ(result, 0);
}

TEST_P(Waiting, APollSetNamesWhatHasNews) {
  Start(FI_WAIT_NONE);
  fi_poll_attr attributes{};
  fid_poll* set = nullptr;
  ASSERT_EQ(fi_poll_open(receiver_->domain, &attributes, &set), 0);
  receiver_->Own(&set->fid);
  const std::array members = {&receiver_->tx->fid, &receiver_->rx->fid, &counter_->fid};
  for (fid* member : members) {
    member->context = member;
    ASSERT_EQ(fi_poll_add(set, member, 0), 0);
  }
  const auto news = [&] {
    std::vector<void*> contexts(members.size());
    contexts.resize(fi_poll(set, contexts.data(), static_cast<int>(contexts.size())));
    return std::set(contexts.begin(), contexts.end());
  };
  EXPECT_TRUE(news().empty());
  const std::jthread sender = SendAside();
  std::set<void*> seen;
  while (seen.size() < 2) seen.merge(news());
  EXPECT_EQ(seen, (std::set<void*>{members[1], members[2]}));
  EXPECT_EQ(news(), std::set<void*>{members[1]});
  EXPECT_FALSE(Empty(receiver_->rx));
  EXPECT_TRUE(news().empty());
  EXPECT_EQ(receiver_->Close(&set->fid), -FI_EBUSY);
  for (fid* member : members) EXPECT_EQ(fi_poll_del(set, member, 0), 0);
}

TEST_F(Provider, ASignalEndsABlockingRead) {
  for (const fi_wait_obj wait : kWaitObjects) {
    fid_cq* queue = Join({.threading = FI_THREAD_SAFE}).OpenQueue({.wait_obj = wait});
    fi_cq_tagged_entry entry;
    auto read = std::async(std::launch::async, fi_cq_sread, queue, &entry, 1, nullptr, -1);
    EXPECT_EQ(fi_cq_signal(queue), 0);
    EXPECT_EQ(read.get(), -FI_EAGAIN);
  }
}

TEST_F(Provider, APosixSignalEndsABlockingReadAndTheMaskIsKept) {
  struct sigaction action = {};
  struct sigaction before = {};
  action.sa_handler = [](int) {};
  action.sa_flags = SA_RESTART;
  ASSERT_EQ(sigaction(SIGUSR1, &action, &before), 0);
  for (const fi_threading threading : {FI_THREAD_DOMAIN, FI_THREAD_SAFE}) {
    fid_cq* queue = Join({.threading = threading}).OpenQueue({.wait_obj = FI_WAIT_UNSPEC});
    std::packaged_task<ssize_t()> task([queue] {
      fi_cq_tagged_entry entry;
      const ssize_t result = fi_cq_sread(queue, &entry, 1, nullptr, -1);
      sigset_t mask;
      pthread_sigmask(SIG_BLOCK, nullptr, &mask);
      EXPECT_EQ(sigismember(&mask, SIGUSR1), 0);
      return result;
    });
    std::future<ssize_t> read = task.get_future();
    std::jthread reader(std::move(task));
    // One that comes before the call ends nothing, so they are sent until one does.
    bool ended = false;
    for (int sent = 0; !ended && sent < 2000; ++sent) {
      pthread_kill(reader.native_handle(), SIGUSR1);
      ended = read.wait_for(std::chrono::milliseconds(10)) == std::future_status::ready;
    }
    EXPECT_TRUE(ended);
    if (!ended) fi_cq_signal(queue);
    EXPECT_EQ(read.get(), -FI_EAGAIN);
  }
  sigaction(SIGUSR1, &before, nullptr);
}

TEST_F(Provider, EachFormatFillsItsOwnFieldsAndNoMore) {
  const std::pair<fi_cq_format, size_t> formats[] = {
      {FI_CQ_FORMAT_CONTEXT, sizeof(fi_cq_entry)},
      {FI_CQ_FORMAT_MSG, sizeof(fi_cq_msg_entry)},
      {FI_CQ_FORMAT_DATA, sizeof(fi_cq_data_entry)},
      {FI_CQ_FORMAT_TAGGED, sizeof(fi_cq_tagged_entry)}};
  for (const auto& [format, size] : formats) {
    SCOPED_TRACE(format);
    fid_cntr* received = nullptr;
    Pair({.format = format}, [&](Party& party) { received = party.Count(FI_RECV); });
    char buffer[8];
    const std::array contexts = {Context(), Context(), Context()};
    for (void* context : contexts) {
      ASSERT_EQ(fi_trecv(b().ep, buffer, 8, nullptr, FI_ADDR_UNSPEC, kTag, 0, context), 0);
      ASSERT_EQ(fi_tinjectdata(a().ep, "12345", 5, kData, a().peer, kTag), 0);
    }
    Until([&] { return fi_cntr_read(received) == 3; });
    Bytes entries(3 * size, 0xee);
    ASSERT_EQ(fi_cq_read(b().rx, entries.data(), 2), 2);
    EXPECT_EQ(Bytes(&entries[2 * size], &entries[2 * size] + size), Bytes(size, 0xee));
    ASSERT_EQ(fi_cq_read(b().rx, &entries[2 * size], 1), 1);
    for (size_t i = 0; i < contexts.size(); ++i) {
      constexpr uint64_t kFlags = FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA;
      fi_cq_tagged_entry entry{nullptr, kFlags, 5, nullptr, kData, kTag};
      std::memcpy(&entry, &entries[i * size], size);
      EXPECT_EQ(std::tuple(entry.op_context, entry.flags, entry.len, entry.data, entry.tag),
                std::tuple(contexts[i], kFlags, 5, kData, kTag));
    }
  }
}

TEST_F(Provider, AnErrorEntryKeepsItsPlaceAndTheSizeOfItsVersion) {
  struct {
    fi_cq_err_entry entry{};
    uint64_t beyond = kData;  // Later versions have a field here.
  } failure;
  fid_cntr* received = nullptr;
  Pair({}, [&](Party& party) { received = party.Count(FI_RECV); });
  EXPECT_EQ(fi_cq_readerr(b().rx, &failure.entry, 0), -FI_EAGAIN);
  const std::array contexts = {Context(), Context(), Context()};
  for (size_t i = 0; i < contexts.size(); ++i) {
    PostReceive(b(), contexts[i]);
    ASSERT_EQ(fi_inject(a().ep, "x", i % 2, a().peer), 0);
  }
  Until([&] { return fi_cntr_read(received) == 2; });
  std::array<fi_cq_tagged_entry, 3> entries{};
  ASSERT_EQ(fi_cq_read(b().rx, entries.data(), 3), 1);
  ASSERT_EQ(fi_cq_read(b().rx, entries.data(), 3), -FI_EAVAIL);
  Bytes detail(9, 0xee);
  failure.entry.err_data = detail.data();
  failure.entry.err_data_size = 8;
  ASSERT_EQ(fi_cq_readerr(b().rx, &failure.entry, 0), 1);
  EXPECT_EQ(failure.entry.op_context, contexts[1]);
  EXPECT_EQ(failure.entry.err_data, detail.data());
  EXPECT_LE(failure.entry.err_data_size, 8);
  EXPECT_EQ(detail.back(), 0xee);
  EXPECT_EQ(failure.beyond, kData);
  Expect(b().rx, contexts[2], FI_MSG | FI_RECV);
}

TEST_F(Provider, AnErrorEntryHasItsSourceFromVersion120) {
  struct {
    fi_cq_err_entry entry{};
    fi_addr_t source = kData;
  } failure;
  Pair({.version = fi_version()});
  PostReceive(b());
  ASSERT_EQ(fi_inject(a().ep, "x", 1, a().peer), 0);
  Until([&] { return fi_cq_readerr(b().rx, &failure.entry, 0) == 1; });
  EXPECT_EQ(failure.source, fi_version() >= FI_VERSION(1, 20) ? b().peer : kData);
}

TEST_F(Provider, OneQueueServesSeveralEndpoints) {
  Party& party = Join();
  party.tx = party.rx = party.OpenQueue({.format = FI_CQ_FORMAT_TAGGED});
  std::set<void*> contexts;
  for (int i = 0; i < 3; ++i) {
    fid_ep* previous = party.ep;
    party.OpenEndpoint();
    ASSERT_EQ(fi_enable(party.ep), 0);
    if (previous == nullptr) continue;
    const fi_addr_t to = party.Insert(Party::NameOf(&party.ep->fid).data());
    PostReceive(party, *contexts.insert(Context()).first);
    ASSERT_EQ(fi_send(previous, nullptr, 0, nullptr, to, *contexts.insert(Context()).first), 0);
  }
  while (!contexts.empty()) ASSERT_EQ(contexts.erase(Next(party.rx).op_context), 1);
}

TEST_F(Provider, ACounterIsAddedToAndSet) {
  fid_cntr* counter = Join().OpenCounter();
  const auto values = [&] { return std::pair(fi_cntr_read(counter), fi_cntr_readerr(counter)); };
  ASSERT_EQ(fi_cntr_add(counter, 5), 0);
  ASSERT_EQ(fi_cntr_adderr(counter, 2), 0);
  EXPECT_EQ(values(), std::pair(5UL, 2UL));
  ASSERT_EQ(fi_cntr_set(counter, 3), 0);
  ASSERT_EQ(fi_cntr_seterr(counter, 0), 0);
  EXPECT_EQ(values(), std::pair(3UL, 0UL));
  EXPECT_EQ(fi_cntr_wait(counter, 3, 0), 0);
  EXPECT_EQ(fi_cntr_wait(counter, 4, 0), -FI_ETIMEDOUT);
}

TEST_P(Counters, EachClassHasItsOwnCount) {
  constexpr std::array<uint64_t, 6> kClasses = {FI_SEND, FI_READ,        FI_WRITE,
                                                FI_RECV, FI_REMOTE_READ, FI_REMOTE_WRITE};
  std::vector<fid_cntr*> counters;
  Pair({.bind_flags = FI_SELECTIVE_COMPLETION}, [&](Party& party) {
    for (const uint64_t flags : kClasses) counters.push_back(party.Count(flags));
    party.Count(0);
  });
  uint64_t target = 0;
  uint64_t results[2];
  const uint64_t key = b().Expose(&target, 8).key;
  const fi_addr_t to = a().peer;
  PostReceive(b());
  ASSERT_EQ(fi_inject(a().ep, nullptr, 0, to), 0);
  ASSERT_EQ(fi_read(a().ep, &results[0], 8, nullptr, to, 0, key, nullptr), 0);
  ASSERT_EQ(fi_fetch_atomic(a().ep, &kData, 1, nullptr, &results[1], nullptr, to, 0, key, FI_UINT64,
                            FI_SUM, nullptr),
            0);
  ASSERT_EQ(fi_write(a().ep, &kData, 8, nullptr, to, 0, key, nullptr), 0);
  ASSERT_EQ(fi_inject_write(a().ep, &kData, 8, to, 0, key), 0);
  ASSERT_EQ(fi_inject_atomic(a().ep, &kData, 1, to, 0, key, FI_UINT64, FI_SUM), 0);
  std::vector<uint64_t> counts(counters.size());
  Until([&] {
    std::ranges::transform(counters, counts.begin(), fi_cntr_read);
    return std::accumulate(counts.begin(), counts.end(), uint64_t{0}) >= 12;
  });
  EXPECT_EQ(counts, (std::vector<uint64_t>{1, 2, 3, 0, 0, 0, 0, 0, 0, 1, 2, 3}));
  EXPECT_TRUE(Empty(a().tx) && Empty(b().rx));
}

TEST_P(Counters, AFailureEndsAWaitAndIsReportedDespiteSelectiveCompletion) {
  fid_cntr* received = nullptr;
  Pair({.bind_flags = FI_SELECTIVE_COMPLETION, .progress = FI_PROGRESS_AUTO},
       [&](Party& party) { received = party.Count(FI_RECV); });
  void* context = Context();
  PostReceive(b(), context);
  ASSERT_EQ(fi_inject(a().ep, "too long", 8, a().peer), 0);
  EXPECT_EQ(fi_cntr_wait(received, 1, kPatienceMs), -FI_EAVAIL);
  EXPECT_EQ(fi_cntr_readerr(received), 1);
  EXPECT_EQ(fi_cntr_read(received), 0);
  ExpectFailure(b().rx, context, FI_ETRUNC);
}

TEST_P(Counters, TriggeredOperationsStartInTheOrderOfTheirThresholds) {
  Pair();
  fid_cntr* gate = a().OpenCounter();
  std::array<fi_triggered_context, 4> triggers{};
  for (size_t i = 0; i < triggers.size(); ++i) {
    triggers[i] = {FI_TRIGGER_THRESHOLD, {.threshold = {gate, i + 1}}};
  }
  uint64_t source = 0;
  uint64_t target = 0;
  const uint64_t key = b().Expose(&target, 8).key;
  const iovec bytes{&source, 8};
  const fi_rma_iov range{0, 8, key};
  const fi_ioc elements{&source, 1};
  const fi_rma_ioc place{0, 1, key};
  const fi_msg_rma write{&bytes, nullptr, 1, a().peer, &range, 1, &triggers[0]};
  const fi_msg_atomic add{&elements, nullptr,   1,      a().peer,    &place,
                          1,         FI_UINT64, FI_SUM, &triggers[1]};
  const fi_msg send{.addr = a().peer, .context = &triggers[2]};
  const fi_msg_tagged never{.addr = a().peer, .context = &triggers[3]};
  ASSERT_EQ(fi_tsendmsg(a().ep, &never, FI_TRIGGER), 0);
  ASSERT_EQ(fi_sendmsg(a().ep, &send, FI_TRIGGER), 0);
  ASSERT_EQ(fi_atomicmsg(a().ep, &add, FI_TRIGGER), 0);
  ASSERT_EQ(fi_writemsg(a().ep, &write, FI_TRIGGER), 0);
  PostReceive(b());
  Flush();
  EXPECT_TRUE(Empty(a().tx) && Empty(b().rx));

  source = 21;
  ASSERT_EQ(fi_cntr_add(gate, 2), 0);
  Expect(a().tx, &triggers[0], FI_RMA | FI_WRITE);
  Expect(a().tx, &triggers[1], FI_ATOMIC | FI_WRITE);
  EXPECT_EQ(target, 42);
  EXPECT_TRUE(Empty(b().rx));
  ASSERT_EQ(fi_cntr_add(gate, 1), 0);
  Expect(b().rx, nullptr, FI_MSG | FI_RECV);
  Expect(a().tx, &triggers[2], FI_MSG | FI_SEND);
  ASSERT_EQ(fi_cancel(&a().ep->fid, &triggers[3]), 0);
  ExpectFailure(a().tx, &triggers[3], FI_ECANCELED);
}

TEST_P(Counters, AutomaticProgressServesAndTriggersWithoutAnyCall) {
  fid_cntr* written = nullptr;
  Pair({.wait = FI_WAIT_UNSPEC, .progress = FI_PROGRESS_AUTO},
       [&](Party& party) { written = party.Count(FI_REMOTE_WRITE); });
  const Bytes local = Pattern(1 << 20);
  Bytes remote(local.size());
  const uint64_t key = b().Expose(remote.data(), remote.size()).key;
  fi_triggered_context trigger{FI_TRIGGER_THRESHOLD, {.threshold = {written, 1}}};
  const fi_msg reply{.addr = b().peer, .context = &trigger};
  ASSERT_EQ(fi_sendmsg(b().ep, &reply, FI_TRIGGER), 0);
  PostReceive(a());
  ASSERT_EQ(fi_write(a().ep, local.data(), local.size(), nullptr, a().peer, 0, key, nullptr), 0);
  fi_cq_tagged_entry entry;
  EXPECT_EQ(fi_cq_sread(a().tx, &entry, 1, nullptr, kPatienceMs), 1);
  EXPECT_EQ(fi_cq_sread(a().rx, &entry, 1, nullptr, kPatienceMs), 1);
  EXPECT_TRUE(remote == local);
}

TEST_P(Counters, ThreadsShareAnEndpointAndItsQueues) {
  constexpr uint64_t kThreads = 4;
  constexpr uint64_t kEach = 200;
  Pair({.threading = FI_THREAD_SAFE});
  std::vector<uint64_t> received(kThreads * kEach);
  std::atomic<uint64_t> completed = 0;
  const auto work = [&](uint64_t thread) {
    const auto collect = [&] {
      for (fid_cq* queue : {a().tx, b().rx}) completed += Empty(queue) ? 0 : 1;
      return completed == 2 * received.size();
    };
    for (uint64_t i = thread * kEach; i < (thread + 1) * kEach; ++i) {
      const iovec bytes{&i, 8};
      const fi_msg_tagged send{&bytes, nullptr, 1, a().peer, thread};
      EXPECT_EQ(fi_trecv(b().ep, &received[i], 8, nullptr, FI_ADDR_UNSPEC, thread, 0, nullptr), 0);
      EXPECT_EQ(fi_tsendmsg(a().ep, &send, FI_INJECT), 0);
      collect();
    }
    Until(collect);
  };
  std::vector<std::future<void>> threads;
  threads.reserve(kThreads);
  for (uint64_t i = 0; i < kThreads; ++i)
    threads.push_back(std::async(std::launch::async, work, i));
  for (std::future<void>& thread : threads) thread.get();
  for (uint64_t i = 0; i < received.size(); ++i) ASSERT_EQ(received[i], i);
}

}  // namespace
}  // namespace weft::testing
