#include "hone/parallel/secret.h"

#include <unistd.h>

#include "hone/base/crypto.h"
#include "hone/base/error.h"
#include "hone/base/files.h"
#include "hone/base/strings.h"

namespace hone::parallel {
namespace {

constexpr size_t kShortestSecret = 16;

std::string users_secret(const fs::path& file) {
  if (!fs::exists(file)) {
    make_folders(file.parent_path());
    const fs::path draft = file.string() + "." + new_secret();
    File out(draft);
    fs::permissions(draft, fs::perms::owner_read | fs::perms::owner_write);
    out.write(new_secret());
    out.sync();
    std::error_code another_host_was_first;
    fs::create_hard_link(draft, file, another_host_was_first);
    fs::remove(draft);
  }
  return std::string(trim(read_file(file)));
}

std::string secret_of_hosts() {
  if (const auto secret = environment(kSecretVariable)) return std::string(trim(*secret));
  const auto state = environment("XDG_STATE_HOME");
  try {
    require(state || environment("HOME"), "there is no home folder");
    return users_secret(
        fs::path(state.value_or(environment("HOME").value_or("") + "/.local/state")) /
        "hone/run-secret");
  } catch (const std::runtime_error& error) {
    throw InputError("{}: is not set, and {}; give it the same value on every host",
                     kSecretVariable, error.what());
  }
}

}  // namespace

std::string find_secret(int hosts) {
  std::string secret = hosts == 1 ? new_secret() : secret_of_hosts();
  if (secret.size() >= kShortestSecret) return secret;
  throw InputError(
      "{}: could be guessed; use {} characters or more, as `openssl rand -hex 16` gives",
      kSecretVariable, kShortestSecret);
}

}  // namespace hone::parallel
