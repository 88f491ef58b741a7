#include "hone/parallel/remote_folder.h"

#include <ATen/ops/empty.h>

#include <cstring>

#include "hone/base/hash.h"
#include "hone/base/os/machine.h"

namespace hone::parallel {
namespace {

std::string hash_if_readable(const fs::path& file) {
  try {
    return hash_content(MappedFile(file));
  } catch (const InputError&) {
    return "";
  }
}

Json sizes_by_name(const fs::path& root, const std::vector<fs::path>& parts) {
  Json sizes = Json::object();
  const auto add = [&](const fs::path& path) {
    if (fs::is_regular_file(path))
      sizes[path.lexically_relative(root).string()] = fs::file_size(path);
  };
  for (const fs::path& part : parts) {
    add(part);
    std::error_code no_folder;
    for (const auto& entry : fs::directory_iterator(part, no_folder)) add(entry.path());
  }
  return sizes;
}

void send_file(const Mesh& mesh, const fs::path& source, int64_t size, std::optional<File> copy) {
  constexpr int64_t kPiece = 1 << 24;
  std::optional<MappedFile> original;
  if (mesh.is_leader()) original.emplace(source);
  for (int64_t sent = 0; sent < size; sent += kPiece) {
    const Tensor piece = at::empty({std::min(kPiece, size - sent)}, at::kByte);
    if (original) {
      const std::string_view bytes = original->bytes().substr(sent, piece.numel());
      std::memcpy(piece.data_ptr(), bytes.data(), bytes.size());
      original->evict(bytes);
    }
    mesh.everyone().broadcast(piece, 0);
    if (copy) copy->write({static_cast<const char*>(piece.const_data_ptr()), piece.nbytes()});
  }
}

}  // namespace

RemoteFolder::RemoteFolder(const Mesh& mesh, const fs::path& root,
                           const std::vector<fs::path>& parts, const fs::path& witness) {
  const Json offer =
      mesh.broadcast(!mesh.is_leader() ? Json()
                                       : Json{{"root", fs::absolute(root).string()},
                                              {"witness", fs::absolute(witness).string()},
                                              {"hash", hash_if_readable(witness)},
                                              {"files", sizes_by_name(root, parts)}});
  const fs::path original = offer["root"].get<std::string>();
  if (mesh.rank() == mesh.first_rank_of_host() &&
      offer["hash"] != hash_if_readable(offer["witness"].get<std::string>())) {
    copy_.emplace(cache_folder().value_or(fs::temp_directory_path()) / "received" /
                  std::to_string(mesh.rank()));
  }
  const std::vector<Json> copies =
      mesh.all_gather_object(copy_ ? Json(copy_->path().string()) : Json());
  const Json& here = copies[mesh.first_rank_of_host()];
  path_ = here.is_null() ? original : fs::path(here.get<std::string>());
  if (std::ranges::all_of(copies, &Json::is_null)) return;
  for (const auto& [name, size] : offer["files"].items()) {
    if (copy_) make_folders((path_ / name).parent_path());
    send_file(mesh, original / name, size,
              copy_ ? std::optional<File>(path_ / name) : std::nullopt);
  }
  mesh.barrier();
}

}  // namespace hone::parallel
