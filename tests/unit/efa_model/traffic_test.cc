// What the model does with correct requests, with and without faults.

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <set>
#include <utility>

#include "tests/unit/efa_model/rig.h"

namespace weft::efa_model {
namespace {

using Traffic = EfaModelTest;

bool Readable(int fd) {
  pollfd entry{fd, POLLIN};
  return poll(&entry, 1, 0) == 1;
}

TEST_F(Traffic, IsReorderedTwiceAndNeitherLostNorDuplicated) {
  auto [a, b] = NewPair();
  b.ReceiveBytes(kDepth);
  a.SendBytes(kDepth);
  std::vector<int> completed;
  std::multiset<uint16_t> senders;
  for (uint32_t i = 0; i < kDepth; ++i) {
    const ibv_wc sent = a.Next();
    EXPECT_EQ(sent.status, IBV_WC_SUCCESS);
    completed.push_back(static_cast<int>(sent.wr_id));
    senders.insert(b.Next().slid);
  }
  const auto* bytes = reinterpret_cast<uint8_t*>(b.memory);
  const std::vector<int> delivered(bytes, bytes + kDepth);
  EXPECT_FALSE(std::ranges::is_sorted(completed));
  EXPECT_FALSE(std::ranges::is_sorted(delivered));
  EXPECT_NE(delivered, completed);
  EXPECT_EQ(std::set(delivered.begin(), delivered.end()).size(), kDepth);
  EXPECT_EQ(Count(b, "recv_wrs"), kDepth);
  EXPECT_GT(senders.count(0xffff), 0U);
  EXPECT_GT(senders.count(0), kDepth / 2);
}

TEST_F(Traffic, TheSeedDecidesTheOrderOfABatch) {
  const auto order = [&](const char* chosen) {
    const std::string elsewhere = directory + "/" + std::to_string(hosts);
    End& a = NewEnd({{"DIR", elsewhere}, {"HOST", "0"}, {"SEED", chosen}});
    End& b = NewEnd({{"DIR", elsewhere}, {"HOST", "1"}});
    a.Meet(b);
    b.ReceiveBytes(32);
    a.SendBytes(32);
    for (int i = 0; i < 32; ++i) b.Next();
    return std::string(b.memory, 32);
  };
  EXPECT_EQ(order("1"), order("1"));
  EXPECT_NE(order("1"), order("2"));
}

TEST_F(Traffic, AReplyCanOvertakeItsRequestsCompletion) {
  End& a = NewEnd({{"REORDER_US", "20000"}});
  End& b = NewEnd();
  a.Meet(b);
  b.Meet(a);
  WaitUntil([&] {
    a.ReceiveBytes(1);
    b.ReceiveBytes(1);
    a.SendBytes(1);
    b.Next();
    b.Send();
    const bool overtaken = a.Next().opcode == IBV_WC_RECV;
    a.Next();
    return overtaken;
  });
}

TEST_F(Traffic, RetriesRnrForEverAndReadsOnlyInlineDataEarly) {
  auto [a, b] = NewPair();
  a.memory[0] = 'e';
  a.PostSend(a.Range(0, 1));
  ibv_wr_start(a.builder);
  ibv_wr_send(a.builder);
  ibv_wr_set_ud_addr(a.builder, a.to.ah, a.to.qpn, kQkey);
  ibv_wr_set_inline_data(a.builder, a.memory, 1);
  ibv_wr_complete(a.builder);
  WaitUntil([&, &a = a] { return Count(a, "rnrs") > 20; });
  a.memory[0] = 'l';
  b.ReceiveBytes(2);
  b.Next();
  b.Next();
  EXPECT_EQ(std::set(b.memory, b.memory + 2), (std::set{'e', 'l'}));
}

TEST_F(Traffic, ReadsLandInRandomOrderAndCompleteAsSends) {
  auto [a, b] = NewPair();
  std::memset(b.memory, 1, kMemoryBytes);
  control.Fail(b.rail, kMemoryBytes / 2);
  EXPECT_EQ(a.Read(*b.mr, kMemoryBytes), 13U);
  EXPECT_EQ(std::count(a.memory, a.memory + kMemoryBytes, 1), kMemoryBytes / 2);
  EXPECT_FALSE(std::is_sorted(a.memory, a.memory + kMemoryBytes, std::greater()));

  control.Restore(b.rail);
  for (uint32_t i = 0; i < kMemoryBytes; ++i) b.memory[i] = static_cast<char>(i % 251);
  a.PostRead(a.Range(0, kMemoryBytes - 3), *b.mr, 3);
  EXPECT_EQ(a.Next().opcode, IBV_WC_SEND);
  EXPECT_EQ(std::memcmp(a.memory, b.memory + 3, kMemoryBytes - 3), 0);
}

TEST_F(Traffic, AProfileChoosesWhetherDeregisteringStopsARead) {
  for (const bool stops : {true, false}) {
    auto [a, b] = NewPair({{"DEREGISTERING", stops ? "stops" : "spares"}, {"TIMEOUT_MS", "60000"}});
    control.Fail(b.rail, kMemoryBytes / 2);
    a.PostRead(a.Range(0, kMemoryBytes), *b.mr);
    WaitUntil([&, &a = a] { return Count(a, "retrans_pkts") > 0; });
    ibv_dereg_mr(b.mr);
    control.Restore(b.rail);
    EXPECT_EQ(a.Next().vendor_err, stops ? 7U : 0U);
  }
}

TEST_F(Traffic, CountsReadsBetweenRegionsApart) {
  auto [a, b] = NewPair();
  std::vector<char> heap(100);
  EXPECT_EQ(a.Read(*ibv_reg_mr(b.pd, heap.data(), 100, IBV_ACCESS_REMOTE_READ), 100), 0U);
  EXPECT_EQ(a.Read(*b.mr, 1000), 0U);
  EXPECT_EQ(Count(a, "rdma_read_bytes"), 1100U);
  EXPECT_EQ(Count(a, "region_read_bytes"), 1000U);
  EXPECT_EQ(Count(b, "rdma_read_resp_bytes"), 1100U);
  EXPECT_EQ(Count(b, "remote_read_mrs"), 2U);
}

TEST_F(Traffic, OnlySomeErrorsLeaveDeliveryUnknown) {
  for (const uint32_t error : {1, 8, 13, 10, 15}) {
    auto [a, b] = NewPair();
    b.ReceiveBytes(64);
    control.InjectError(a.rail, error, 64, Requests::kSends);
    EXPECT_EQ(a.Read(*b.mr), 0U);
    a.SendBytes(64);
    for (int i = 0; i < 64; ++i) EXPECT_EQ(a.Next().vendor_err, error);
    EXPECT_EQ(Count(b, "recv_wrs") > 0, error != 10 && error != 15) << error;
    EXPECT_LT(Count(b, "recv_wrs"), 64U);
    EXPECT_EQ(a.Send(), 0U);
  }
}

TEST_F(Traffic, FailsAtRandomWhenAsked) {
  End& a = NewPair({{"ERROR_PPM", "1000000"}}).first;
  EXPECT_TRUE((std::set{8U, 13U}).contains(a.Send()));
}

TEST_F(Traffic, SilenceTimesOutInOneDirectionWithNoEvent) {
  auto [a, b] = NewPair();
  a.ReceiveBytes(1);
  control.Silence(a.rail, b.rail.host);
  EXPECT_EQ(a.Send(), 15U);
  EXPECT_GT(Count(a, "retrans_pkts"), 0U);
  EXPECT_EQ(b.Send(), 0U);
  a.Next();
  control.Silence(a.rail, b.rail.host, false);
  EXPECT_EQ(a.Read(*b.mr), 0U);
  control.Fail(a.rail);
  EXPECT_EQ(a.Read(*b.mr), 13U);
  EXPECT_FALSE(Readable(a.context->async_fd));
  ibv_port_attr port{};
  ibv_query_port(a.context, 1, &port);
  EXPECT_EQ(std::tuple(port.state, port.active_mtu, port.max_msg_sz),
            std::tuple(IBV_PORT_ACTIVE, IBV_MTU_4096, 8928U));
}

TEST_F(Traffic, ProfilesChooseWhatStaleQkeysAndLocalErrorsDo) {
  for (const bool harsh : {false, true}) {
    auto [a, b] = NewPair(
        {{"STALE_QKEY", harsh ? "drop" : "error"}, {"LOCAL_ERRORS", harsh ? "kill" : "keep"}});
    b.ReceiveBytes(1);
    ++a.to.qkey;
    EXPECT_EQ(a.Send(), harsh ? 0U : 9U);
    EXPECT_EQ(Count(b, "recv_wrs"), 0U);
    EXPECT_EQ(a.Send(9000), 6U);
    EXPECT_EQ(a.State(), harsh ? IBV_QPS_ERR : IBV_QPS_RTS);
  }
}

TEST_F(Traffic, AKilledQpFlushesEverything) {
  auto [a, b] = NewPair();
  a.ReceiveBytes(2);
  a.SendBytes(2);
  EXPECT_EQ(control.KillQps(a.rail), 1);
  std::multiset<uint32_t> errors;
  for (int i = 0; i < 4; ++i) errors.insert(a.Next().vendor_err);
  EXPECT_EQ(errors, (std::multiset<uint32_t>{1, 1, 1, 2}));
  EXPECT_EQ(a.Send(), 1U);
  EXPECT_EQ(b.Send(), 9U);
  EXPECT_EQ(a.State(), IBV_QPS_ERR);
  EXPECT_EQ(a.SendBytes(1), EINVAL);
}

TEST_F(Traffic, DepthsRoundUpAndNumbersAreReusedAtOnce) {
  auto [a, b] = NewPair();
  ibv_qp_init_attr_ex attributes = a.Attributes(IBV_QPT_UD);
  attributes.cap = {3, 100, 1, 1, 0};
  ibv_create_qp_ex(a.context, &attributes);
  EXPECT_EQ(std::pair(attributes.cap.max_send_wr, attributes.cap.max_recv_wr),
            std::pair(32U, 128U));
  const uint32_t qpn = a.qp->qp_num;
  a.Use(a.Attributes());
  EXPECT_EQ(a.qp->qp_num, qpn);
  efadv_ah_attr before{};
  efadv_ah_attr after{};
  efadv_query_ah(a.to.ah, &before, sizeof before);
  ibv_destroy_ah(a.to.ah);
  efadv_query_ah(a.AhFor(a.gid), &after, sizeof after);
  EXPECT_EQ(after.ahn, before.ahn);
}

TEST_F(Traffic, PacketsAndCompletionsOutliveTheirQp) {
  auto [a, b] = NewPair({{"REORDER_US", "5000"}});
  a.PostSend(a.Range(0, 9000));
  WaitUntil([&, &a = a] { return Count(a, "errors") == 1; });
  // libefa does not look into a queue that no QP uses.
  ibv_qp* const other = a.Create(a.Attributes());
  ibv_destroy_qp(std::exchange(a.qp, nullptr));
  ibv_wc stale{};
  EXPECT_EQ(ibv_poll_cq(a.cq, 1, &stale), -EINVAL);
  ibv_destroy_qp(other);

  a.Use(a.Attributes());
  control.Silence(a.rail, b.rail.host);
  a.SendBytes(kDepth);
  a.Use(a.Attributes());
  b.ReceiveBytes(kDepth);
  control.Silence(a.rail, b.rail.host, false);
  EXPECT_EQ(b.Next().src_qp, a.qp->qp_num);
}

TEST_F(Traffic, AnUnknownSenderIsNamedByItsGid) {
  End& a = NewEnd();
  End& b = NewEnd();
  ibv_cq_ex* cq =
      b.UseExtendedCq({.cqe = 1, .wc_flags = IBV_WC_STANDARD_FLAGS}, EFADV_WC_EX_WITH_SGID);
  a.Meet(b);
  b.ReceiveBytes(1);
  EXPECT_EQ(a.Send(), 0U);
  ibv_poll_cq_attr none{};
  WaitUntil([&] { return ibv_start_poll(cq, &none) == 0; });
  ibv_gid source{};
  EXPECT_EQ(ibv_wc_read_slid(cq), 0xffffU);
  EXPECT_EQ(efadv_wc_read_sgid(efadv_cq_from_ibv_cq_ex(cq), &source), 0);
  EXPECT_EQ(std::memcmp(&source, &a.gid, sizeof source), 0);
  EXPECT_EQ(ibv_next_poll(cq), ENOENT);
  ibv_end_poll(cq);
}

TEST_F(Traffic, UdHasAPrefixAndLosesSilently) {
  auto [a, b] = NewPair({{"UD_LOSS_PPM", "500000"}});
  a.Use(a.Attributes(IBV_QPT_UD));
  b.Use(b.Attributes(IBV_QPT_UD));
  EXPECT_EQ(a.Send(), 0U);
  a.memory[0] = 'x';
  for (int i = 0; i < 64; ++i) {
    b.Receive(b.Range(0, 41));
    EXPECT_EQ(a.Send(), 0U);
  }
  EXPECT_LT(Count(b, "recv_wrs"), 64U);
  EXPECT_EQ(b.Next().byte_len, 41U);
  EXPECT_EQ(b.memory[40], 'x');
}

TEST_F(Traffic, AChannelSignalsOnceForWhatFollowsTheArming) {
  auto [a, b] = NewPair();
  ibv_comp_channel* channel = ibv_create_comp_channel(b.context);
  b.cq = ibv_create_cq(b.context, 8, &b, channel, 0);
  b.Use(b.Attributes());
  b.ReceiveBytes(3);
  a.Send();
  b.Next();
  ibv_req_notify_cq(b.cq, 0);
  EXPECT_FALSE(Readable(channel->fd));
  a.SendBytes(2);
  WaitUntil([&] { return Readable(channel->fd); });
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  ASSERT_EQ(ibv_get_cq_event(channel, &cq, &context), 0);
  EXPECT_EQ(context, &b);
  ibv_ack_cq_events(cq, 1);
  b.Next();
  b.Next();
  EXPECT_FALSE(Readable(channel->fd));

  // An event that nobody has read goes with its queue.
  b.ReceiveBytes(1);
  ibv_req_notify_cq(b.cq, 0);
  a.SendBytes(1);
  WaitUntil([&] { return Readable(channel->fd); });
  ibv_destroy_qp(b.qp);
  EXPECT_EQ(ibv_destroy_cq(b.cq), 0);
  EXPECT_FALSE(Readable(channel->fd));
}

TEST_F(Traffic, AnotherVendorsDeviceIsNotEfa) {
  AsNewHost({{"OTHER_DEVICES", "1"}, {"DEVICES", "4"}}, [](uint32_t) {
    int count = 0;
    ibv_device** devices = ibv_get_device_list(&count);
    EXPECT_EQ(count, 5);
    for (int i = 0; i < count; ++i) {
      ibv_context* context = ibv_open_device(devices[i]);
      efadv_device_attr attributes{};
      EXPECT_EQ(efadv_query_device(context, &attributes, sizeof attributes),
                std::string_view(devices[i]->name) == "rxe0" ? EOPNOTSUPP : 0);
      ibv_close_device(context);
    }
    ibv_free_device_list(devices);
  });
}

TEST_F(Traffic, AStoppedProcessServesAGibibyteAndAKilledOneIsGone) {
  End& a = NewEnd();
  struct Target {
    ibv_gid gid;
    ibv_mr mr;
  };
  auto& target = *static_cast<Target*>(
      mmap(nullptr, sizeof(Target), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    End& b = NewEnd();
    b.Meet(a);
    b.ReceiveBytes(1);
    std::memset(b.memory, 7, kMemoryBytes);
    target = {b.gid, *b.mr};
    raise(SIGSTOP);
    _exit(0);
  }
  const Rail rail{hosts++};
  waitpid(child, nullptr, WUNTRACED);
  a.to = {a.AhFor(target.gid), 0};
  for (int i = 0; i < (1 << 30) / static_cast<int>(kMemoryBytes); ++i) {
    ASSERT_EQ(a.Read(target.mr, kMemoryBytes), 0U);
  }
  EXPECT_EQ(std::count(a.memory, a.memory + kMemoryBytes, 7), kMemoryBytes);
  EXPECT_EQ(Count(a, "region_read_bytes"), 1U << 30);
  EXPECT_EQ(a.Send(), 0U);
  EXPECT_EQ(control.Counters(rail).at("qps"), 1U);

  a.SendBytes(1);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  EXPECT_EQ(a.Next().vendor_err, 9U);
  EXPECT_EQ(a.Read(target.mr), 9U);
  EXPECT_EQ(control.Counters(rail).at("qps"), 0U);

  End& successor = NewEnd({{"HOST", std::to_string(rail.host)}});
  successor.ReceiveBytes(1);
  EXPECT_EQ(a.Send(), 0U);
  munmap(&target, sizeof target);
}

}  // namespace
}  // namespace weft::efa_model
