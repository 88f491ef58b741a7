#pragma once

#include <map>
#include <memory>

#include "hone/hub/download.h"
#include "hone/hub/retries.h"

// Services that keep files under flat names: S3, Google Cloud Storage and Kaggle.
namespace hone::hub {

inline constexpr int kStoreTimeout = 60;  // Seconds of silence.

struct Object {
  int64_t size = 0;
  std::string version;      // Changes with the content.
  std::string md5;          // Raw bytes, if the listing states it.
  bool is_gzipped = false;  // It is stored packed, and to be used unpacked.
};

using Objects = std::map<std::string, Object>;

// A refusal is an InputError, and any other failure a NetworkError.
class Store {
 public:
  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  // Tells this store from all others, and holds no secret.
  virtual std::string identity() const = 0;
  // Every object whose name starts with `prefix`.
  virtual Objects list(const std::string& prefix) = 0;
  // As download() does it.
  virtual void get(const std::string& name, const Object& object, const fs::path& destination) = 0;
};

class Bucket : public Store {
 public:
  // The object appears whole and checked, or not at all. It replaces only the version
  // `replaced`, or no object if that is empty. Returns the new version, or nothing if there was
  // another.
  virtual std::optional<std::string> put(const std::string& name, const MappedFile& content,
                                         const std::string& replaced) = 0;
  // One that is gone already is no error.
  virtual void remove(const std::string& name) = 0;
};

template <class Service>
struct Place {
  std::unique_ptr<Service> service;
  std::string path;  // Within it, without a slash at either end.
};

bool is_store_address(std::string_view address);
Place<Store> open_store(const std::string& address);
// Only gs:// and s3:// can be written.
Place<Bucket> open_bucket(const std::string& address);

// The entry of the module with AWS's library.
extern "C" Bucket* hone_open_s3(const std::string& bucket);
std::unique_ptr<Bucket> open_gcs(const std::string& bucket);
Place<Store> open_kaggle(const std::string& address);

// The objects below a folder, by their names within it.
Objects list_folder(Store& store, const std::string& folder);
std::string join_names(const std::string& folder, const std::string& name);

// An environment variable or a file's value that goes into a header.
std::string checked_secret(std::string_view value, std::string_view origin);
// A variable that names a server, without a slash at its end.
std::optional<std::string> endpoint_from(const char* variable);
// The credentials for the server that a variable names. An InputError if .env alone names the
// server, and they are from elsewhere.
Credentials checked_for(const char* variable, Credentials credentials);

}  // namespace hone::hub
