#include <nlohmann/json.hpp>

#include <array>

#include "hone/base/json.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/cli/commands.h"
#include "hone/hub/own_cache.h"
#include "hone/hub/stores/mirror.h"

namespace hone::cli {
namespace {

constexpr auto kKinds = std::to_array<std::pair<const char*, const char*>>({
    {"tokens", "tokenised data"},
    {"streams", "the files of streamed data"},
    {"stores", "downloads from buckets and Kaggle"},
    {"rows", "rows that Python functions gave"},
    {"orbax", "converted Orbax checkpoints"},
    {"xla", "compiled programs"},
    {"runs", "working copies of runs in buckets"},
});

bool prune(const std::string& kind, const hub::CacheEntry& entry, const CacheArguments& arguments) {
  const std::chrono::duration<double, std::chrono::days::period> age =
      std::chrono::system_clock::now() - entry.used;
  if (!arguments.prune || !(age.count() >= arguments.days)) return false;
  if (kind != "runs") return hub::remove_entry(entry.path);
  if (!arguments.runs) return false;
  const bool is_removed = hub::RunMirror::remove_if_uploaded(entry.path);
  if (!is_removed)
    log::info("{} stays: it is in use, or its bucket lacks a part", entry.path.string());
  return is_removed;
}

}  // namespace

void hone_cache(const CacheArguments& arguments) {
  Json report = {{"folder", hub::folder_in_cache("").parent_path().string()}};
  std::string table = fmt::format("{}\n", report["folder"].get<std::string>());
  int64_t freed = 0;
  for (const auto& [kind, content] : kKinds) {
    int64_t entries = 0;
    int64_t bytes = 0;
    for (const hub::CacheEntry& entry : hub::cache_entries(kind)) {
      const bool is_removed = prune(kind, entry, arguments);
      (is_removed ? freed : bytes) += entry.bytes;
      entries += is_removed ? 0 : 1;
    }
    report["kinds"][kind] = {{"entries", entries}, {"bytes", bytes}};
    table += fmt::format("  {:<8} {:>6} {:>11}  {}\n", kind, entries, format_bytes(bytes), content);
  }
  report["freed"] = freed;
  if (arguments.prune) table += fmt::format("freed {}\n", format_bytes(freed));
  fmt::print("{}", arguments.json ? dump_json(report, 2) + "\n" : table);
}

}  // namespace hone::cli
