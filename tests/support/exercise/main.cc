// weft-exercise MODE [--flag=value...]: a client of the public API that checks every byte it gets.
//
// Modes:
//   send, receive  A stream to --peer. Give both ends the same seed, sizes and --tagged.
//   ping, pong     Round trips to --peer, likewise.
//   write, read    Fill all of --region with the seed's pattern, or check that it holds it.
//   rma            Write pieces of --region and read them back.
//   count          Add 1 to the first word of --region with atomics, and check what they fetch.
//   serve, reach   One operation of every class, from reach to a registration of its --peer.
//   hold           Keep an endpoint open without polling, and --region too if it is given.
//   pending        Post a receive from --peer and a send of --max_size, and report how they end.
//   last-first     Wait for the last of a tagged stream of --count, then take the others.
//   crowded        As send, after a line on standard input and a flood to each of --stalled.
//   depart         Send --count messages to --peer, and --end straight after the last completion.
//   collect        Receive from any that depart, with naps of --max_gap_us. Give all the same
//   sizes. lend, borrow   Writes, reads and atomics on the region, grant and registration of
//   --peer.
//
// Events, one JSON object a line, with the kind under "event":
//   ready       endpoint
//   progress    operations, bytes, seconds, and clock: the seconds of CLOCK_MONOTONIC
//   posted      (pending only)
//   completion  operation, code, message (pending only)
//   unknown     (count only) the first atomic whose outcome is unknown
//   done        operations, bytes, seconds; from send and ping also transport;
//               from count also total; from it and borrow, how many outcomes were unknown
//   resolved    (crowded only)
//   collected   (collect only) seed, of a sender whose messages have all arrived
//   worker      pid, of one that --workers forked and that stays
//   failure     code, message; the program goes on
//   error       code, message; the exit status is then 1

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "tests/support/exercise/modes.h"

ABSL_FLAG(std::string, domain, "", "The domain F/D; by default $WEFT_DOMAIN or default/default");
ABSL_FLAG(std::string, name, "", "This endpoint's name; by default the gateway chooses");
ABSL_FLAG(bool, provisioned, false, "Open the provisioned endpoint --name instead of making one");
ABSL_FLAG(std::string, peer, "", "The other endpoint: E, F/D/E or HOST:PORT/F/D/E");
ABSL_FLAG(std::string, region, "", "The region: R, F/D/R or HOST:PORT/F/D/R");
ABSL_FLAG(uint64_t, region_size, 0, "For hold: make --region this large, with the seed's pattern");
ABSL_FLAG(uint64_t, count, 0, "How many operations; 0 runs until a line comes on standard input");
ABSL_FLAG(uint64_t, seed, 1, "Decides sizes and contents");
ABSL_FLAG(uint64_t, min_size, 0, "The smallest operation, in bytes");
ABSL_FLAG(uint64_t, max_size, 65536, "The largest operation, in bytes");
ABSL_FLAG(uint32_t, window, 16, "How many messages or atomics are in flight");
ABSL_FLAG(bool, tagged, true, "Use tagged messages");
ABSL_FLAG(bool, shared, false, "Keep buffers in shared regions instead of ordinary memory");
ABSL_FLAG(bool, verify, true, "Fill and check the bytes of messages; give both ends the same");
ABSL_FLAG(bool, linger, false, "When done, keep the endpoint until a line comes on standard input");
ABSL_FLAG(bool, persist, false, "For borrow: report an operation that fails, and go on");
ABSL_FLAG(std::vector<std::string>, stalled, {}, "For crowded: peers that will take nothing");
ABSL_FLAG(uint64_t, max_gap_us, 0, "Sleep up to this many microseconds before each operation");
ABSL_FLAG(uint64_t, workers, 0, "Fork this many workers among the first operations");
ABSL_FLAG(std::string, end, "return", "For depart: return from main, _exit or kill");

namespace weft::exercise {
namespace {

Options OptionsFromFlags() {
  Options options{.domain = absl::GetFlag(FLAGS_domain),
                  .name = absl::GetFlag(FLAGS_name),
                  .provisioned = absl::GetFlag(FLAGS_provisioned),
                  .peer = absl::GetFlag(FLAGS_peer),
                  .region = absl::GetFlag(FLAGS_region),
                  .region_size = absl::GetFlag(FLAGS_region_size),
                  .count = absl::GetFlag(FLAGS_count),
                  .seed = absl::GetFlag(FLAGS_seed),
                  .min_size = absl::GetFlag(FLAGS_min_size),
                  .max_size = absl::GetFlag(FLAGS_max_size),
                  .window = absl::GetFlag(FLAGS_window),
                  .tagged = absl::GetFlag(FLAGS_tagged),
                  .shared = absl::GetFlag(FLAGS_shared),
                  .verify = absl::GetFlag(FLAGS_verify),
                  .linger = absl::GetFlag(FLAGS_linger),
                  .persist = absl::GetFlag(FLAGS_persist),
                  .stalled = absl::GetFlag(FLAGS_stalled),
                  .max_gap_us = absl::GetFlag(FLAGS_max_gap_us),
                  .workers = absl::GetFlag(FLAGS_workers),
                  .end = absl::GetFlag(FLAGS_end)};
  if (options.min_size > options.max_size) {
    throw std::invalid_argument("--min_size must not exceed --max_size");
  }
  if (options.window == 0) throw std::invalid_argument("--window must be at least 1");
  return options;
}

void Run(const std::vector<char*>& arguments) {
  const std::map<std::string, void (*)(Session&)> modes = {{"send", SendStream},
                                                           {"receive", ReceiveStream},
                                                           {"ping", Ping},
                                                           {"pong", Pong},
                                                           {"write", WriteRegion},
                                                           {"read", ReadRegion},
                                                           {"rma", WriteAndReadBack},
                                                           {"count", Count},
                                                           {"serve", Serve},
                                                           {"reach", Reach},
                                                           {"hold", Hold},
                                                           {"pending", AwaitPending},
                                                           {"last-first", ReceiveLastFirst},
                                                           {"crowded", SendPastStalledPeers},
                                                           {"depart", Depart},
                                                           {"collect", Collect},
                                                           {"lend", Lend},
                                                           {"borrow", Borrow}};
  if (arguments.size() != 2 || !modes.contains(arguments[1])) {
    std::string usage = "give one mode of:";
    for (const auto& [name, function] : modes) usage += " " + name;
    throw std::invalid_argument(usage);
  }
  Session session(OptionsFromFlags());
  modes.at(arguments[1])(session);
}

}  // namespace
}  // namespace weft::exercise

int main(int argc, char** argv) {
  using weft::exercise::Event;
  try {
    weft::exercise::Run(absl::ParseCommandLine(argc, argv));
    return 0;
  } catch (const weft::Error& error) {
    const std::string_view code = weft::ErrorCodeName(error.code());
    Event("error").Text("code", code).Text("message", error.what()).Print();
  } catch (const std::exception& error) {
    Event("error").Text("code", "exercise").Text("message", error.what()).Print();
  }
  return 1;
}
