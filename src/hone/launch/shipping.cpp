#include "hone/launch/shipping.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "hone/base/error.h"
#include "hone/base/hash.h"
#include "hone/base/strings.h"
#include "hone/config/credentials.h"
#include "hone/config/inputs.h"
#include "hone/config/load.h"
#include "hone/config/secrets.h"
#include "hone/config/text_file.h"
#include "hone/launch/secrets.h"

namespace hone::launch {
namespace {

// A ConfigMap holds 1 MiB.
constexpr size_t kMostShippedBytes = 1'000'000;

using config::Input;

std::vector<Input> local_inputs(config::Config& config) {
  std::vector<Input> inputs = config::inputs_of(config);
  std::erase_if(inputs, [](const Input& input) { return is_remote(*input.text); });
  return inputs;
}

// For a glob, whether the folder that it starts from does.
bool exists_here(const std::string& path) {
  std::error_code ignored;
  const size_t wildcard = path.find_first_of("*?[{");
  if (fs::exists(path, ignored)) return true;
  return wildcard != std::string::npos &&
         fs::exists(fs::absolute(path.substr(0, wildcard) + "x").parent_path(), ignored);
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  const fs::path rest = path.lexically_normal().lexically_relative(folder);
  return !rest.empty() && *rest.begin() != "..";
}

// The innermost one.
const Mount* mount_holding(const std::vector<Mount>& mounts, const std::string& path) {
  const Mount* found = nullptr;
  for (const Mount& mount : mounts) {
    if (is_inside(path, mount.folder) && (!found || mount.folder.size() > found->folder.size())) {
      found = &mount;
    }
  }
  return found;
}

// Files of one folder stay neighbours, so that a reward file can import another.
std::string shipped_name(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  const fs::path here = fs::current_path();
  if (is_inside(whole, here)) return "files" / whole.lexically_relative(here);
  return Hasher().add(whole.parent_path().string()).hex().substr(0, 8) / whole.filename();
}

bool is_file_of_keys(const fs::path& name, const std::string& content) {
  const std::string file = lowercase(name.filename().string());
  if (!file.ends_with(".env") && !file.starts_with(".env.")) return file == "kaggle.json";
  return std::ranges::any_of(config::split(content, "\n"), [](const std::string& line) {
    return config::names_a_secret(config::split(trim(line.substr(0, line.find('='))), " ").back());
  });
}

class Shipment {
 public:
  bool has(const std::string& path) const {
    return std::ranges::count(files, shipped_name(path), &Variables::value_type::first) > 0;
  }

  void add_file(const char* key, const std::string& path) {
    try {
      if (!has(path)) add(shipped_name(path), read_file(path, kMostShippedBytes), path);
    } catch (const InputError& error) {
      throw InputError("{}: {}", key, error.what());
    }
  }

  void add(std::string name, std::string content, const std::string& origin) {
    if (const auto credential = credential_in(content)) {
      throw InputError("{} holds {}; read it from a variable that job.secrets sets", origin,
                       *credential);
    }
    if (is_file_of_keys(name, content)) {
      throw InputError(
          "{} holds keys, which the cluster would get in the clear; leave it out, and set them "
          "under job.secrets",
          origin);
    }
    bytes_ += content.size();
    if (bytes_ > kMostShippedBytes) {
      throw InputError("with {}, the job's files pass {} bytes; put large ones in a bucket", origin,
                       kMostShippedBytes);
    }
    files.emplace_back(std::move(name), std::move(content));
  }

  config::Named<std::string> files;

 private:
  size_t bytes_ = 0;
};

// By the lines of a .dockerignore, of which the last that matches decides.
bool is_ignored(const fs::path& name, const config::Names& lines) {
  bool ignored = false;
  for (const std::string& line : lines) {
    const std::string_view rule = trim(line);
    if (rule.empty() || rule.starts_with('#')) continue;
    const fs::path rooted = fs::path("/") / rule.substr(rule.starts_with('!') ? 1 : 0) / "";
    const std::string pattern = rooted.lexically_normal().parent_path();
    const int flags = pattern.find("**") != std::string::npos ? 0 : FNM_PATHNAME;
    for (const std::string& form : {pattern, pattern.substr(pattern.starts_with("/**/") ? 3 : 0)}) {
      if (fnmatch(form.c_str(), ("/" / name).c_str(), flags) == 0) ignored = !rule.starts_with('!');
    }
  }
  return ignored;
}

// Without hidden files, which hold keys and history, and what .dockerignore names.
std::set<fs::path> files_of_folder(const JobSpec& job, const fs::path& folder) {
  if (!fs::is_directory(folder)) job.refuse("folder", "no such folder; check the path");
  const fs::path file = folder / ".dockerignore";
  const config::Names rules = config::split(
      "**/__pycache__\n" + (fs::exists(file) ? config::read_text_file(file) : ""), "\n");
  std::set<fs::path> names;
  uintmax_t bytes = 0;
  for (auto at = fs::recursive_directory_iterator(folder); at != fs::end(at); ++at) {
    const fs::path name = at->path().lexically_relative(folder);
    if (name.filename().string().starts_with('.') || is_ignored(name, rules)) {
      at.disable_recursion_pending();
    } else if (at->is_symlink()) {
      job.refuse("folder",
                 fmt::format("{} is a link; copy what it leads to, or list it in .dockerignore",
                             name.string()));
    } else if (at->is_regular_file()) {
      names.insert(name);
      bytes += at->file_size() + 2 * name.string().size() + 50;  // With its entry in the manifest.
    }
    if (bytes <= kMostShippedBytes) continue;
    job.refuse("folder",
               fmt::format("{} holds over {} bytes; leave some out in .dockerignore, or build an "
                           "image and name it with --image",
                           fs::absolute(folder).lexically_normal().string(), kMostShippedBytes));
  }
  return names;
}

void check_output(const std::string& folder, const std::vector<Mount>& mounts) {
  const Mount* mount = mount_holding(mounts, folder);
  if (is_remote(folder) || (mount != nullptr && mount->is_writable)) return;
  if (mount != nullptr) {
    throw InputError("output_dir: {} is mounted read-only; end its mount with :rw", mount->folder);
  }
  throw InputError(
      "output_dir: {} is a local path, which the cluster cannot see and a pod would lose; use a "
      "gs:// or s3:// folder or one under a writable mount, or set job.output_root",
      folder);
}

}  // namespace

std::vector<Mount> read_mounts(const JobSpec& job) {
  std::vector<Mount> mounts;
  for (const std::string& text : job.keys.mounts) {
    const std::string scheme = text.starts_with("gs://")
                                   ? "gs://"
                                   : std::string(text.starts_with(kFilestore) ? kFilestore : "");
    config::Names parts = config::split(text.substr(scheme.size()), ":");
    if (parts.size() == 2) parts.emplace_back("ro");
    if (parts.size() != 3 || parts[0].empty() || !parts[1].starts_with('/') ||
        parts[1].starts_with("//") || (parts[2] != "ro" && parts[2] != "rw")) {
      job.refuse("mounts", fmt::format("`{:.100}` is no mount; write gs://BUCKET:/data, "
                                       "CLAIM:/runs:rw or /HOST/PATH:/scratch:rw",
                                       text));
    }
    const std::string folder = (fs::path(parts[1]) / "").lexically_normal().parent_path();
    if (is_inside(folder, kShippedFolder) || (job.keys.folder && folder == "/app") ||
        std::ranges::count(mounts, folder, &Mount::folder)) {
      job.refuse("mounts", fmt::format("{} is taken; mount it elsewhere", folder));
    }
    if (scheme.empty() && !parts[0].starts_with('/') && parts[0].find('/') != std::string::npos) {
      job.refuse("mounts", fmt::format("{} is a local path, which the cluster cannot see; mount "
                                       "a bucket or a claim",
                                       parts[0]));
    }
    mounts.push_back({scheme + parts[0], folder, parts[2] == "rw"});
  }
  return mounts;
}

config::Named<std::string> files_to_ship(const JobSpec& job, std::string_view folder) {
  Shipment shipment;
  for (const std::string& path : job.keys.files) shipment.add_file("job.files", path);
  if (job.keys.folder) {
    for (const fs::path& name : files_of_folder(job, *job.keys.folder))
      shipment.add(kShippedApp / name, read_file(*job.keys.folder / name), name);
  }
  if (!job.training) return shipment.files;
  const std::vector<Mount> mounts = read_mounts(job);
  config::Config remote = *job.training;
  for (const Input& input : local_inputs(remote)) {
    const std::string path = input.path();
    if (mount_holding(mounts, path) != nullptr) continue;
    // What is not here is a hub id, or is in the image.
    if (!exists_here(path) && (path.starts_with('/') || input.kind == Input::Kind::kModel))
      continue;
    if (input.kind == Input::Kind::kCode) shipment.add_file(input.key, path);
    if (!shipment.has(path)) {
      throw InputError(
          "{}: {} is a local path, which the cluster cannot see; copy it to a bucket or a mounted "
          "volume, or list a small file under job.files",
          input.key, path);
    }
    *input.text = fmt::format("{}/{}{}", folder, shipped_name(path), input.suffix);
  }
  check_output(remote.output_dir, mounts);
  if (const Variables secrets = config::variables_with_secrets(remote); !secrets.empty()) {
    throw InputError(
        "{}: a URL holds what may be a key, which the cluster would get in the clear; write "
        "${{NAME}} in its place, and set NAME under job.secrets",
        lowercase(secrets[0].first.substr(secrets[0].first.find('_') + 1)));
  }
  shipment.add(kShippedConfig, config::to_yaml(remote), "the config");
  return shipment.files;
}

void check_local_inputs(const JobSpec& job) {
  if (!job.training) return;
  config::Config copy = *job.training;
  for (const Input& input : local_inputs(copy)) {
    if (input.kind != Input::Kind::kModel && !exists_here(input.path())) {
      throw InputError("{}: {} does not exist; check the path", input.key, input.path());
    }
  }
}

}  // namespace hone::launch
