#pragma once

#include <nlohmann/json.hpp>

#include "hone/launch/spec.h"

// The parts that the pods of plain and Pathways jobs share.
namespace hone::launch {

inline constexpr const char* kMainContainer = "main";

// Kubernetes replaces $(NAME) in commands and variables, and reads $$ as $.
std::string unexpanded(std::string_view text);

Json plain_variable(const std::string& name, const std::string& value);
// From the pod's own metadata, as in "labels['jobset.sigs.k8s.io/job-index']".
Json metadata_variable(const std::string& name, const std::string& field);

Json labels_of(const JobSpec& job);

// A pod template with the job's account, priority and grace, and as yet no container.
Json bare_pod(const JobSpec& job);
void use_host_network(Json& pod);
// Lets the pod land on the job's machines, and only there.
void place_on_machines(Json& pod, const JobSpec& job);

// The user's program, with `variables` unless the user sets the same.
Json main_container(const JobSpec& job, const Json& variables);

// Mounts the volume, which lacks only its name, in each of the pod's containers.
void mount_volume(Json& pod, const std::string& name, Json volume, const std::string& folder,
                  bool is_writable = true);

// Both are null if the job has no files.
struct JobFiles {
  Json config_map;
  Json volume;
};
JobFiles files_of(const JobSpec& job);

void mount_job_volumes(Json& pod, const JobSpec& job, const JobFiles& files);

// One entry of a JobSet's replicatedJobs.
Json replicated_job(const std::string& name, int64_t replicas, int64_t hosts, Json pod);

}  // namespace hone::launch
