#include "hone/parallel/worker.h"

#include <unistd.h>

#include <cstdio>
#include <thread>

#include "hone/base/log.h"
#include "hone/base/signals.h"
#include "hone/parallel/agreement.h"
#include "hone/parallel/host_link.h"
#include "hone/parallel/network.h"

namespace hone::parallel {
namespace {

[[noreturn]] void beat(Heartbeat& heartbeat) {
  while (true) {
    ++heartbeat.beats;
    if (StopSignals::received()) heartbeat.should_stop = true;
    if (heartbeat.should_stop) StopSignals::request();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

// Where the other processes can reach this one.
std::string own_address(const Job& job, int rank, Store& store) {
  if (job.hosts.are_one_machine) return "127.0.0.1";
  std::string address = address_toward(job.hosts.address);
  // Many machines call their own name loopback, so the first host asks the way to the last.
  if (rank == job.processes() - 1) store.set("last address", address);
  return is_loopback(address) ? address_toward(store.wait_for("last address")) : address;
}

std::unique_ptr<Mesh> join_mesh(const Job& job, int rank, Heartbeat& heartbeat, Store& store) {
  const std::chrono::seconds longest(std::llround(kPatience * job.timeout_seconds));
  std::string address;
  {
    const Waiting waiting(&heartbeat);
    if (rank == 0) store.set("terms", dump_json(job.terms));
    require_same(Json::parse(store.wait_for("terms")), Json::parse(dump_json(job.terms)), rank);
    address = own_address(job, rank, store);
    store.wait_for_all(job.processes());  // So that Gloo's ports are open for a moment only.
    if (rank == 0) store.set(kAllConnected, "");
  }
  const std::vector<int> inherited = listening_sockets();
  auto mesh = std::make_unique<Mesh>(
      Mesh::Members{job.shape, job.controllers, job.hosts.count}, rank, &heartbeat, &store,
      [&](const Store::Member& member) {
        const Waiting waiting(&heartbeat);
        return Group::Links{member.rank, member.size, store.join_on_cpu(member, address),
                            [&job, &store, member, longest](Transport& cpu) {
                              return store.join_on_gpu(member, cpu, *job.device_collectives(),
                                                       longest);
                            },
                            &heartbeat};
      });
  for (const int socket : listening_sockets()) {
    if (std::ranges::count(inherited, socket) == 0) stop_listening_on(socket);
  }
  return mesh;
}

[[noreturn]] void end_as(Ending ending, std::string_view message, Heartbeat& heartbeat) {
  message.copy(heartbeat.message.data(), heartbeat.message.size() - 1);
  heartbeat.ending = ending;
  log::clear_bar();
  std::fflush(nullptr);
  _exit(0);  // The caller's stack and its handlers at exit belong to the supervisor.
}

}  // namespace

void live_as_worker(const Job& job, int rank, Heartbeat& heartbeat) {
  // These outlive an error, so that no other process is cut off before its cause is known.
  std::optional<Store> store;
  std::unique_ptr<Mesh> mesh;
  try {
    if (rank > 0) log::mute();
    if (job.hosts.are_one_machine) setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
    std::thread(beat, std::ref(heartbeat)).detach();
    store.emplace(job.hosts);
    mesh = join_mesh(job, rank, heartbeat, *store);
    job.work(*mesh);
    mesh->with_long_timeout([&] { mesh->barrier(); });
    end_as(Ending::kDone, "", heartbeat);
  } catch (const Interrupted& stop) {
    end_as(Ending::kStopped, stop.what(), heartbeat);
  } catch (const InputError& error) {
    end_as(Ending::kBadInput, error.what(), heartbeat);
  } catch (const CutOff& error) {
    end_as(Ending::kCutOff, error.what(), heartbeat);
  } catch (const std::bad_alloc&) {
    end_as(Ending::kFailed, "out of memory; lower train.micro_batch_tokens or raise mesh.fsdp",
           heartbeat);
  } catch (const std::exception& error) {
    end_as(Ending::kFailed, error.what(), heartbeat);
  }
}

}  // namespace hone::parallel
