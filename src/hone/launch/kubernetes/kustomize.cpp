#include "hone/launch/kubernetes/kustomize.h"

#include "hone/base/error.h"
#include "hone/config/yaml.h"
#include "hone/launch/kubernetes/jobset.h"
#include "hone/launch/kubernetes/manifest_text.h"

namespace hone::launch {
namespace {

Json kustomization(const Arguments& resources) {
  return {{"apiVersion", "kustomize.config.k8s.io/v1beta1"},
          {"kind", "Kustomization"},
          {"resources", resources}};
}

// The job's shape, without what differs from run to run.
Json base_of(JobSpec job) {
  job.name = "base";
  job.keys.env.clear();
  job.keys.image = "IMAGE";
  if (job.keys.command) job.keys.command = "COMMAND";
  return manifests_of(job)[0];
}

void write_folder(const fs::path& path, const config::Named<Json>& files) {
  make_folders(path.parent_path());
  StagedFolder folder(path);
  for (const auto& [name, document] : files) {
    write_file_atomically(folder.path() / name, manifest_text(document));
  }
  folder.commit();
}

}  // namespace

std::vector<fs::path> emit_kustomize(std::span<const JobSpec> jobs, const fs::path& folder) {
  std::vector<fs::path> overlays;
  for (const JobSpec& job : jobs) {
    if (job.backend() != config::Backend::kKubernetes) {
      throw InputError("--emit-kustomize: the job is not for Kubernetes; add --backend kubernetes");
    }
    if (!job.kubernetes().storage.empty())
      job.refuse("kubernetes.storage", "only the cluster knows it; mount its claim with --mount");
    overlays.push_back(folder / "overlays" / job.name);
    if (fs::exists(overlays.back())) {
      throw InputError("{} exists; remove it, or choose another --name", overlays.back().string());
    }
  }
  if (!fs::exists(folder / "base")) {
    write_folder(folder / "base", {{"kustomization.yaml", kustomization({"jobset.yaml"})},
                                   {"jobset.yaml", base_of(jobs[0])}});
  }
  const Json base = config::json_of(config::read_yaml_file(folder / "base/jobset.yaml"));
  for (size_t i = 0; i < jobs.size(); ++i) {
    const std::vector<Json> manifests = manifests_of(jobs[i]);
    Json overlay = kustomization({"../../base"});
    config::Named<Json> files;
    if (const Json patch = Json::diff(base, manifests[0]); !patch.empty()) {
      overlay["patches"].push_back({{"target", {{"kind", "JobSet"}}}, {"path", "patch.yaml"}});
      files.emplace_back("patch.yaml", patch);
    }
    if (manifests.size() > 1) {
      overlay["resources"].push_back("files.yaml");
      files.emplace_back("files.yaml", manifests[1]);
    }
    files.emplace_back("kustomization.yaml", overlay);
    write_folder(overlays[i], files);
  }
  return overlays;
}

}  // namespace hone::launch
