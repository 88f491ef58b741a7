#include "hone/launch/request.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/convert.h"
#include "hone/config/load.h"
#include "hone/config/secrets.h"
#include "hone/dialects/load.h"
#include "hone/launch/secrets.h"
#include "hone/launch/shipping.h"
#include "hone/launch/sweep.h"
#include "hone/launch/targets.h"

namespace hone::launch {
namespace {

using config::Node;

// The config's own layers count up from 1, a file at a time.
enum Strength { kDefaults = 0, kTarget = 0, kNamedTarget = 1000, kFlags = 1001, kSweep = 1002 };

Node with_strength(Node node, int strength) {
  node.strength = strength;
  for (Node& child : node.children) child = with_strength(std::move(child), strength);
  return node;
}

bool is_from_command_line(const Node& node) { return node.origin == "command line"; }

// A run's config.yaml spells out every unset key, which must not erase what a target sets.
void drop_nulls(Node& map) {
  std::erase_if(map.children,
                [](const Node& child) { return child.is_null() && !is_from_command_line(child); });
  for (Node& child : map.children) {
    if (child.is_map()) drop_nulls(child);
  }
}

// The keys that say where a job goes.
Node whereabouts(Node target) {
  static const std::set<std::string> keys = {"backend",    "cluster", "project",  "location",
                                             "kubernetes", "context", "namespace"};
  std::erase_if(target.children, [](const Node& child) { return !keys.contains(child.key); });
  for (Node& child : target.children) child = whereabouts(std::move(child));
  return target;
}

// What the command line's key=value pairs set.
Node typed_part(Node map) {
  for (Node& child : map.children) {
    if (child.is_map()) child = typed_part(std::move(child));
  }
  std::erase_if(map.children, [](const Node& child) {
    return child.is_map() ? child.children.empty() : !is_from_command_line(child);
  });
  return map;
}

Node job_section(const Request& request, const Node& root) {
  Node written{.form = Node::Form::kMap, .origin = root.origin};
  if (const Node* section = root.find("job"); section != nullptr && !section->is_null()) {
    if (!section->is_map()) section->refuse("job", "must be a map of keys, as in {hosts: 2}");
    written = *section;
    drop_nulls(written);
  }
  const Node* named = request.flags.find("target");
  const Node* name = named != nullptr ? named : written.find("target");
  const Node target =
      name != nullptr && !name->is_null() ? read_target(*name) : Node{.form = Node::Form::kMap};
  Node section = with_strength(request.defaults, kDefaults);
  section.origin = written.origin;
  section.merge(with_strength(target, kTarget));
  section.merge(written);
  if (named != nullptr) {
    // A target gives defaults, but `--on prod` must not end up on the cluster that a file names.
    section.merge(with_strength(whereabouts(target), kNamedTarget));
    section.merge(with_strength(typed_part(written), kNamedTarget));
  }
  section.merge(with_strength(request.flags, kFlags));
  return section;
}

std::string name_from(const fs::path& file) {
  std::string name;
  for (const unsigned char c : lowercase(file.stem().string())) {
    if (std::isalnum(c)) {
      name += static_cast<char>(c);
    } else if (!name.empty() && name.back() != '-') {
      name += '-';
    }
  }
  if (name.ends_with('-')) name.pop_back();
  return name.empty() || name[0] >= 'a' ? name : "job-" + name;
}

// The training config, if the job is one.
std::optional<config::Config> read_training(Node root, const Place& place) {
  const auto is_ambient = [](const Node& child) {
    return child.key == "job" || child.origin.empty() || child.origin.starts_with("HONE_");
  };
  const auto key = std::ranges::find_if_not(root.children, is_ambient);
  if (key == root.children.end()) return std::nullopt;
  if (config::Job any; config::Fields(config::slot_of(any)).find(key->key) != nullptr) {
    key->refuse(key->key, "this is a key of the job; put it under `job:`");
  }
  if (place.keys.command) {
    key->refuse(key->key,
                "the job runs a command, which reads no key outside `job`; remove the "
                "key, or the command");
  }
  std::erase_if(root.children, [](const Node& child) { return child.key == "job"; });
  config::Config training;
  config::read_into(config::slot_of(training), root, "");
  config::redact(root);  // As it is written out.
  check_texts(root, "");
  const std::string& folder = training.output_dir;
  if (place.keys.output_root && !folder.starts_with('/') && !is_remote(folder)) {
    training.output_dir = (fs::path(*place.keys.output_root) / folder).string();
  }
  return training;
}

}  // namespace

void put(Node& map, const config::Names& path, Node value) {
  Node* node = &map;
  for (const std::string& part : path) {
    if (node->find(part) == nullptr) {
      node->add(part, {.form = Node::Form::kMap, .origin = value.origin});
    }
    node = node->find(part);
  }
  if (node->is_list() && value.is_list()) {
    std::ranges::move(value.children, std::back_inserter(node->children));
  } else {
    node->merge(std::move(value));
  }
}

Place read_place(const Request& request) {
  return Place(
      job_section(request, dialects::merge_native_layers(request.file, request.overrides)));
}

std::vector<JobSpec> read_jobs(const Request& request) {
  const Node base = dialects::merge_native_layers(request.file, request.overrides);
  std::vector<JobSpec> jobs;
  for (const SweepPoint& point : sweep_points(request.sweeps)) {
    Node root = base;
    root.merge(with_strength(point.layer, kSweep));
    Node section = job_section(request, root);
    if (const Node* swept = point.layer.find("job")) section.merge(with_strength(*swept, kSweep));
    Place place(std::move(section));
    auto training = read_training(std::move(root), place);
    std::string name = place.keys.name.value_or(name_from(request.file));
    if (!request.sweeps.empty() && !name.empty()) {
      name += fmt::format("-{}", jobs.size() + 1);
      if (training && point.layer.find("output_dir") == nullptr) {
        training->output_dir = (fs::path(training->output_dir) / point.label).string();
      }
    }
    jobs.emplace_back(std::move(place), std::move(name), std::move(training));
  }
  std::set<std::string> folders;
  for (const JobSpec& job : jobs) {
    if (job.training && !folders.insert(job.training->output_dir).second) {
      throw InputError("--sweep: two jobs would write to {}; remove the repeated value",
                       job.training->output_dir);
    }
  }
  return jobs;
}

}  // namespace hone::launch
