#include "hone/parallel/transport.h"

#define USE_C10D_GLOO
#include <ATen/ops/from_blob.h>
#include <c10/util/Logging.h>
#include <c10/util/accumulate.h>
#include <nlohmann/json.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <mutex>

#include "hone/base/crypto.h"
#include "hone/base/strings.h"
#include "hone/ops/backend.h"
#include "hone/parallel/network.h"
#include "hone/parallel/store_server.h"

namespace hone::parallel {
namespace {

using Work = c10::intrusive_ptr<c10d::Work>;

// The supervisor knows better when to give up, and on whom.
constexpr std::chrono::milliseconds kForever = std::chrono::days(20);

// What c10d throws says little to a user beyond its first line.
template <class Call>
auto or_cut_off(const Call& call) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view text = error.what();
    throw CutOff("{:.300}", text.substr(0, text.find('\n')));
  }
}

Wait waiter(std::vector<Work> works) {
  return [works = std::move(works)] {
    for (const Work& work : works) or_cut_off([&] { return work->wait(); });
  };
}

Rows as_bytes(Rows rows) {
  const auto row =
      c10::multiply_integers(rows.values.sizes().slice(1)) * rows.values.element_size();
  for (int64_t& count : rows.counts) count *= row;
  rows.values = rows.values.view(-1).view(at::kByte);
  return rows;
}

class BackendTransport : public Transport {
 public:
  explicit BackendTransport(c10::intrusive_ptr<c10d::Backend> backend)
      : backend_(std::move(backend)) {}

  Wait all_reduce(const Tensor& values) final {
    Tensors one = {values};
    return waiter({backend_->allreduce(one)});
  }

  Wait broadcast(const Tensor& values, int from) final {
    return waiter({start_broadcast(values, from)});
  }

  Wait send_recv(const Tensor& values, int from, int to) final {
    Tensors one = {values.view(-1).view(at::kByte)};
    return waiter({or_cut_off([&] {
      return from == backend_->getRank() ? backend_->send(one, to, 0)
                                         : backend_->recv(one, from, 0);
    })});
  }

  Wait all_to_all(const Rows& sent, const Rows& received) final {
    Rows from = as_bytes(sent);
    Rows to = as_bytes(received);
    return waiter({backend_->alltoall_base(to.values, from.values, to.counts, from.counts)});
  }

 protected:
  c10d::Backend& backend() const { return *backend_; }

  Work start_broadcast(const Tensor& values, int from) const {
    Tensors one = {values.view(-1).view(at::kByte)};
    return backend_->broadcast(one, {.rootRank = from});
  }

 private:
  c10::intrusive_ptr<c10d::Backend> backend_;
};

// Gloo's own all-gather copies everything twice more, and its reduce-scatter is an all-reduce.
class GlooTransport final : public BackendTransport {
 public:
  using BackendTransport::BackendTransport;

  Wait all_gather(const Tensor& parts) override {
    std::vector<Work> works;
    works.reserve(backend().getSize());
    for (int from = 0; from < backend().getSize(); ++from) {
      works.push_back(start_broadcast(parts[from], from));
    }
    return waiter(std::move(works));
  }

  Wait reduce_scatter(const Tensor& parts, const Tensor& total) override {
    const int own = backend().getRank();
    const int size = backend().getSize();
    const Tensor received = parts.new_empty({size - 1, parts.size(1)});
    std::vector<Work> works;
    for (int turn = 1; turn < size; ++turn) {
      const int to = (own + turn) % size;
      Tensors in = {received[turn - 1]};
      Tensors out = {parts[to]};
      works.push_back(
          or_cut_off([&] { return backend().recv(in, (own + size - turn) % size, tag_); }));
      works.push_back(or_cut_off([&] { return backend().send(out, to, tag_); }));
    }
    tag_ = (tag_ + 1) % kTags;
    return [wait = waiter(std::move(works)), total, received, part = parts[own]] {
      total.add_(part);
      wait();
      for (const Tensor& other : received.unbind(0)) total.add_(other);
    };
  }

 private:
  static constexpr int kTags = 1 << 20;

  int tag_ = 0;
};

class NcclTransport final : public BackendTransport {
 public:
  using BackendTransport::BackendTransport;

  Wait all_gather(const Tensor& parts) override {
    Tensor all = parts.view(-1).view(at::kByte);
    Tensor own = parts[backend().getRank()].view(at::kByte);
    return waiter({backend()._allgather_base(all, own)});
  }

  Wait reduce_scatter(const Tensor& parts, const Tensor& total) override {
    Tensor all = parts.view(-1);
    Tensor own = parts[backend().getRank()];
    return [wait = waiter({backend()._reduce_scatter_base(own, all)}), own, total] {
      wait();
      total.add_(own);
    };
  }
};

class StagedTransport final : public Transport {
 public:
  explicit StagedTransport(Transport& on_cpu) : on_cpu_(on_cpu) {}

  Wait all_reduce(const Tensor& values) override {
    return staged(values, [&](const Tensor& copy) { return on_cpu_.all_reduce(copy); });
  }
  Wait broadcast(const Tensor& values, int from) override {
    return staged(values, [&](const Tensor& copy) { return on_cpu_.broadcast(copy, from); });
  }
  Wait send_recv(const Tensor& values, int from, int to) override {
    return staged(values, [&](const Tensor& copy) { return on_cpu_.send_recv(copy, from, to); });
  }
  Wait all_gather(const Tensor& parts) override {
    return staged(parts, [&](const Tensor& copy) { return on_cpu_.all_gather(copy); });
  }
  Wait reduce_scatter(const Tensor& parts, const Tensor& total) override {
    return staged(total,
                  [&](const Tensor& copy) { return on_cpu_.reduce_scatter(parts.cpu(), copy); });
  }
  Wait all_to_all(const Rows& sent, const Rows& received) override {
    return staged(received.values, [&](const Tensor& copy) {
      return on_cpu_.all_to_all({sent.values.cpu(), sent.counts}, {copy, received.counts});
    });
  }

 private:
  static Wait staged(const Tensor& result, const std::function<Wait(const Tensor&)>& start) {
    const Tensor copy = result.cpu();
    return [wait = start(copy), result, copy] {
      wait();
      result.copy_(copy);
    };
  }

  Transport& on_cpu_;
};

// A StoreServer, as c10d's groups want to see it. Its waits have no limit.
class ServedStore final : public c10d::Store {
 public:
  using Bytes = std::vector<uint8_t>;
  using Keys = std::vector<std::string>;
  using enum StoreServer::Verb;

  struct Line {
    std::unique_ptr<Connection> connection;
    std::mutex mutex;
  };

  explicit ServedStore(std::shared_ptr<Line> line) : Store(kForever), line_(std::move(line)) {}

  c10::intrusive_ptr<c10d::Store> clone() override {
    return c10::make_intrusive<ServedStore>(line_);
  }
  void set(const std::string& key, const Bytes& value) override {
    ask({kSet, key, text_of(value)});
  }
  Bytes get(const std::string& key) override { return bytes_of(ask({kGet, key})); }
  Bytes compareSet(const std::string& key, const Bytes& expected, const Bytes& wanted) override {
    return bytes_of(ask({kCompareSet, key, text_of(expected), text_of(wanted)}));
  }
  int64_t add(const std::string& key, int64_t value) override {
    return std::stoll(ask({kAdd, key, value}).get<std::string>());
  }
  bool deleteKey(const std::string& key) override { return ask({kDelete, key}); }
  bool check(const Keys& keys) override {
    return std::ranges::all_of(keys,
                               [&](const std::string& key) { return ask({kHas, key}) == true; });
  }
  int64_t getNumKeys() override { return ask({kCount, ""}); }
  void wait(const Keys& keys) override {
    for (const std::string& key : keys) get(key);
  }
  void wait(const Keys& keys, const std::chrono::milliseconds& /*timeout*/) override { wait(keys); }

 private:
  static std::string text_of(const Bytes& bytes) { return {bytes.begin(), bytes.end()}; }
  static Bytes bytes_of(const std::string& text) { return {text.begin(), text.end()}; }

  Json ask(const Json& request) {
    const std::scoped_lock lock(line_->mutex);
    line_->connection->send(request);
    return line_->connection->receive();
  }

  std::shared_ptr<Line> line_;
};

// torchrun's own store has the port that all hosts know, so it passes on ours.
int port_from_launcher(const Hosts& hosts, int listener) {
  return or_cut_off([&] {
    const c10::intrusive_ptr<c10d::Store> store = c10::make_intrusive<c10d::TCPStore>(
        hosts.address,
        c10d::TCPStoreOptions{
            .port = static_cast<uint16_t>(hosts.port), .waitWorkers = false, .timeout = kForever});
    const std::string key = "hone's port " + hosts.attempt;
    if (listener >= 0) store->set(key, std::to_string(port_of(listener)));
    return std::stoi(store->get_to_str(key));
  });
}

// Gloo takes whoever connects first for the member that it expects.
void check_members(Transport& group, const Store::Member& member, const std::string& secret) {
  std::string sent;
  std::string expected;
  for (int other = 0; other < member.size; ++other) {
    sent += sign(secret, fmt::format("{} {} {}", member.group, member.rank, other));
    expected += sign(secret, fmt::format("{} {} {}", member.group, other, member.rank));
  }
  std::string received(sent.size(), '\0');
  const auto rows_of = [&](std::string& bytes) {
    return Rows{
        at::from_blob(bytes.data(), {member.size, std::ssize(bytes) / member.size}, at::kByte),
        std::vector<int64_t>(member.size, 1)};
  };
  group.all_to_all(rows_of(sent), rows_of(received))();
  if (!are_same_signatures(received, expected))
    throw Error(
        "a program without the run's secret has taken a process's place; start the run again");
}

}  // namespace

struct Store::Impl {
  std::optional<StoreServer> server;
  std::string session_secret;  // No proof from an earlier start holds for it.
  c10::intrusive_ptr<c10d::Store> store;

  c10::intrusive_ptr<c10d::Store> below(const std::string& prefix) const {
    return c10::make_intrusive<c10d::PrefixStore>(prefix, store);
  }
};

Store::Store(const Hosts& hosts, int listener) : impl_(std::make_unique<Impl>()) {
  // c10d warns of every retry and every closed connection, with a stack trace.
  if (!environment("TORCH_CPP_LOG_LEVEL")) FLAGS_caffe2_log_level = c10::GLOG_FATAL;
  const int port = hosts.launcher_serves_store ? port_from_launcher(hosts, listener) : hosts.port;
  if (listener >= 0) impl_->server.emplace(listener, hosts.secret);
  const auto line = std::make_shared<ServedStore::Line>();
  line->connection = Connection::open(
      listener >= 0 || hosts.are_one_machine ? "127.0.0.1" : hosts.address, port, hosts.secret);
  impl_->store = c10::make_intrusive<ServedStore>(line);
  if (listener >= 0) set("session", new_secret());
  impl_->session_secret = sign(hosts.secret, wait_for("session"));
}

Store::~Store() = default;

void Store::set(const std::string& key, std::string_view value) {
  or_cut_off([&] { impl_->store->set(key, std::vector<uint8_t>(value.begin(), value.end())); });
}

std::string Store::wait_for(const std::string& key) {
  const std::vector<uint8_t> value = or_cut_off([&] { return impl_->store->get(key); });
  return {value.begin(), value.end()};
}

std::optional<std::string> Store::find(const std::string& key) {
  if (!or_cut_off([&] { return impl_->store->check({key}); })) return std::nullopt;
  return wait_for(key);
}

void Store::wait_for_all(int processes) {
  if (impl_->store->add("arrivals", 1) == processes) set("all have arrived", "");
  wait_for("all have arrived");
}

void Store::stop_listening() {
  if (impl_->server) impl_->server->stop_listening();
}

std::unique_ptr<Transport> Store::join_on_cpu(const Member& member, const std::string& address) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(kForever);
  const auto interface = environment("GLOO_SOCKET_IFNAME");
  auto group = or_cut_off([&] {
    options->devices = {interface ? Gloo::createDeviceForInterface(*interface)
                                  : Gloo::createDeviceForHostname(address)};
    return std::make_unique<GlooTransport>(
        c10::make_intrusive<Gloo>(impl_->below(member.group), member.rank, member.size, options));
  });
  check_members(*group, member, impl_->session_secret);
  return group;
}

std::unique_ptr<Transport> Store::join_on_gpu(const Member& member, Transport& on_cpu,
                                              ops::Collectives& library,
                                              std::chrono::seconds timeout) {
  c10::intrusive_ptr<c10d::Backend> backend;
  library.join(impl_->below(member.group + " on gpus"), member.rank, member.size, timeout, backend);
  if (!backend) return std::make_unique<StagedTransport>(on_cpu);
  return std::make_unique<NcclTransport>(std::move(backend));
}

}  // namespace hone::parallel
