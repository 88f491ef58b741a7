#pragma once

#include "hone/hub/hub.h"
#include "hone/hub/own_cache.h"
#include "hone/hub/stores/store.h"

// Copies of what a store holds, in hone's cache. Within a process, an address always means what
// it first listed.
namespace hone::hub {

fs::path fetch_model_from_store(const std::string& address, Need need);
// With the model of every checkpoint. Empty if no run is there yet.
fs::path fetch_run_from_store(const std::string& address);
// With all its files, whatever they are.
fs::path fetch_folder_from_store(const std::string& address);
std::vector<DataFile> list_data_in_store(const std::string& address, const IsData& is_data);

}  // namespace hone::hub
