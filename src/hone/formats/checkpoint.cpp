#include "hone/formats/checkpoint.h"

#include <algorithm>
#include <climits>

#include "hone/base/hash.h"
#include "hone/formats/peft/peft.h"
#include "hone/formats/safetensors.h"
#include "hone/formats/save.h"
#include "hone/hub/runs.h"
#include "hone/model/adaptation.h"
#include "hone/model/deferred.h"
#include "hone/model/image_encoder.h"
#include "hone/model/quantization.h"

namespace hone::formats {
namespace {

constexpr const char* kModelFile = "model";
constexpr size_t kLongestManifest = size_t{64} << 20;

std::string checksum_of(const Json& manifest) { return Hasher().add(dump_json(manifest)).hex(); }

[[noreturn]] void report_damage(const fs::path& path, std::string_view problem) {
  throw DamagedCheckpoint("{} {}", path.string(), problem);
}

bool names_part(std::string_view file) {
  const auto is_plain = [](char c) { return c != '/' && c != '\0'; };
  return file.size() <= NAME_MAX && file.ends_with(".safetensors") &&
         std::ranges::all_of(file, is_plain);
}

// The checksum tells of accidents only: whoever edits a manifest can compute it again.
void check_contents(const Json& manifest, const fs::path& path) {
  const auto expect = [&](const char* key, Json::value_t type) {
    if (!manifest.contains(key) || manifest[key].type() != type) {
      report_damage(path, fmt::format("has no valid `{}`", key));
    }
  };
  expect("files", Json::value_t::object);
  if (manifest.contains("adapter")) {
    expect("adapter", Json::value_t::object);
    expect("base_checksum", Json::value_t::string);
  } else {
    expect("config", Json::value_t::object);
    if (!manifest.contains("generation_config")) report_damage(path, "has no `generation_config`");
  }
  bool has_model = false;
  for (const auto& [file, checksum] : manifest["files"].items()) {
    if (!names_part(file)) {
      report_damage(path, fmt::format("lists `{:.80}`, which is no file of a checkpoint", file));
    }
    has_model |= file.substr(0, file.find('.')) == kModelFile;
  }
  if (!has_model) report_damage(path, "lists no file of the model");
}

}  // namespace

Checkpoint checkpoint_of(const model::Model& model) {
  Checkpoint checkpoint;
  if (model.lora) {
    checkpoint.manifest["adapter"] = peft::config_of(model);
    checkpoint.manifest["base_checksum"] = model.base.checksum;
    if (const Json labels = peft::labels_of(model.decoder.architecture()); !labels.is_null())
      checkpoint.manifest["labels"] = labels;
    if (const auto& quantize = model.decoder.quantization.requested) {
      checkpoint.manifest["base_quantization"] = peft::json_of(*quantize);
    }
  } else {
    const model::Architecture& architecture = model.decoder.architecture();
    const model::LazyTensors& encoder = model.decoder.image_encoder;
    checkpoint.manifest["config"] =
        encoder.empty() ? architecture.config : config_in_files(architecture);
    for (const auto& [name, tensor] : encoder) checkpoint.files[kModelFile][name] = tensor.make();
    checkpoint.manifest["generation_config"] = model.generation_config;
  }
  for (const model::Parameter& parameter : model.decoder.parameters()) {
    if (model.lora && !is_adaptation(model.decoder, parameter)) continue;
    checkpoint.files[kModelFile][parameter.name] = parameter.value;
  }
  return checkpoint;
}

void write_checkpoint(const Checkpoint& checkpoint, const fs::path& folder) {
  StagedFolder staged(folder);
  Json checksums;
  for (const auto& [name, tensors] : checkpoint.files) {
    const std::string file = name + ".safetensors";
    checksums[file] = write_safetensors(staged.path() / file, tensors);
  }
  write_manifest(checkpoint.manifest, checksums, staged.path());
  staged.commit();
}

std::string name_of_part(const std::string& file, int writer) {
  return fmt::format("{}.{}.safetensors", file, writer);
}

void write_manifest(const Json& keys, const Json& checksums, const fs::path& folder) {
  Json manifest = {{"format_version", kCheckpointVersion}};
  manifest.update(keys);
  manifest["files"] = checksums;
  manifest["checksum"] = checksum_of(manifest);
  File(folder / hub::kManifest).write(dump_json(manifest, 2) + "\n");
}

Json read_manifest(const fs::path& folder) {
  const fs::path path = folder / hub::kManifest;
  if (!fs::exists(path)) report_damage(path, "is missing");
  const std::string text = read_file(path, kLongestManifest);
  Json manifest;
  try {
    manifest = parse_json(text, path.string());
  } catch (const InputError&) {
    report_damage(path, "is not JSON");
  }
  if (!manifest.is_object()) report_damage(path, "is not a manifest");
  const Json version = manifest.value("format_version", Json());
  if (version.is_number_integer() && version > kCheckpointVersion) {
    throw InputError("{}: format version {} is newer than this hone reads ({}); upgrade hone",
                     path.string(), dump_json(version), kCheckpointVersion);
  }
  const Json stated = manifest.value("checksum", Json());
  manifest.erase("checksum");
  if (stated != checksum_of(manifest)) report_damage(path, "does not match its checksum");
  check_contents(manifest, path);
  return manifest;
}

Checkpoint read_checkpoint(const fs::path& folder, Files which) {
  const bool reads_all = which == Files::kAll || which == Files::kAllUnchecked;
  const bool checks = which == Files::kAll || which == Files::kModel;
  Checkpoint checkpoint{read_manifest(folder)};
  for (const auto& [file, checksum] : checkpoint.manifest.at("files").items()) {
    const fs::path path = folder / file;
    const std::string name = file.substr(0, file.find('.'));
    if (!reads_all && name != kModelFile) continue;
    if (!fs::exists(path)) report_damage(path, "is missing");
    if (checks && checksum != hash_content(MappedFile(path)))
      report_damage(path, "does not match its checksum");
    checkpoint.files[name].merge(read_safetensors(path));
  }
  return checkpoint;
}

std::string base_checksum(const model::Decoder& decoder) {
  Hasher hasher;
  const auto add = [&](const Tensor& value) {
    hasher.add({static_cast<const char*>(value.const_data_ptr()), value.nbytes()});
    model::evict(value);
  };
  model::Decoder base = without_adapters(decoder);
  for (const model::Parameter& parameter : base.parameters()) {
    if (!is_quantized(base, parameter)) add(whole_tensor(base, parameter).make());
  }
  for (const auto& [name, layer] : base.linears()) {
    if (!layer->weight.quantized) continue;
    const auto quantized = filled(base, name, *layer).weight.quantized;
    add(quantized->codes);
    add(quantized->scales);
  }
  return hasher.hex();
}

void pin_base(model::Model& model, const text::Tokenizer* tokenizer, const fs::path& folder) {
  if (model.base.source.empty()) {
    const model::Model base{without_adapters(model.decoder), model.generation_config};
    const at::ScalarType type = model.base.type;
    // As they will be read back, so that the checksum holds. Expanded codes quantise to themselves.
    for (const model::Parameter& parameter : base.decoder.parameters()) {
      const Tensor& value = parameter.value;
      if (value.dim() == 2 && !is_quantized(base.decoder, parameter))
        value.set_data(value.to(type));
    }
    StagedFolder staged(folder);
    save_whole(base, tokenizer, staged.path(), type);
    staged.commit();
    model.base = {fs::canonical(folder).string()};
  }
  model.base.checksum = base_checksum(model.decoder);
}

}  // namespace hone::formats
