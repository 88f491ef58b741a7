#include "hone/text/tokenizer_files.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/base/encoding.h"
#include "hone/base/error.h"
#include "hone/base/json.h"
#include "hone/base/module.h"
#include "hone/text/sentencepiece.h"
#include "hone/text/tokenizer_edits.h"
#include "hone/text/unicode.h"

namespace hone::text {
namespace {

constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr const char* kConfigFile = "tokenizer_config.json";
constexpr const char* kAddedTokensFile = "added_tokens.json";
constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr const char* kTemplateFolder = "additional_chat_templates";
constexpr const char* kPromptingKey = "hone_prompting";
constexpr const char* kEndOfText = "<|endoftext|>";

std::string read_text(const fs::path& path) {
  return decode_text(read_file(path, size_t{256} << 20), path.string());
}

Json read_if_present(const fs::path& path) {
  return fs::exists(path) ? read_json_object(path) : Json::object();
}

// transformers reads this older file only if the config is of the older kind too.
void merge_special_tokens_map(const fs::path& folder, Json& config) {
  if (config.contains("added_tokens_decoder")) return;
  config.update(read_if_present(folder / "special_tokens_map.json"));
}

Prompting take_prompting(Json& config, const std::string& origin) {
  const Json saved = config.value(kPromptingKey, Json::object());
  config.erase(kPromptingKey);
  try {
    return Prompting::from_json(saved);
  } catch (const InputError& error) {
    throw InputError("{}: {}: {}", origin, kPromptingKey, error.what());
  }
}

// transformers' classes supply the tokens that a config leaves out.
void add_class_defaults(const fs::path& folder, Json& config) {
  const Json& declared = config["tokenizer_class"];
  const std::string name = declared.is_string()
                               ? declared.get<std::string>()
                               : read_if_present(folder / "config.json").value("model_type", "");
  const auto supply = [&](std::initializer_list<const char*> keys) {
    for (const char* key : keys) config.emplace(key, kEndOfText);
  };
  if (name == "gpt2" || name.starts_with("GPT2Tokenizer")) {
    supply({"bos_token", "eos_token", "unk_token"});
  } else if (name == "qwen2" || name == "qwen3" || name.starts_with("Qwen2Tokenizer")) {
    supply({"eos_token", "unk_token", "pad_token"});
  }
}

std::string read_vocabulary(const fs::path& file, Json& config) {
  if (file.extension() == ".json") return read_text(file);
  const std::string model = read_file(file, size_t{64} << 20);
  try {
    std::string converted;
    function_in_module<decltype(hone_convert_sentencepiece)>(
        "sentencepiece", "hone_convert_sentencepiece")(model, config, converted);
    return converted;
  } catch (const InputError& error) {
    throw InputError("{}: {}", file.string(), error.what());
  }
}

NamedTexts read_templates(const fs::path& folder, const Json& in_config) {
  NamedTexts templates;
  if (fs::exists(folder / kTemplateFile)) templates["default"] = read_text(folder / kTemplateFile);
  if (fs::is_directory(folder / kTemplateFolder)) {
    for (const fs::path& path : fs::directory_iterator(folder / kTemplateFolder)) {
      if (path.extension() == ".jinja") templates[path.stem()] = read_text(path);
    }
  }
  if (!templates.empty() || in_config.is_null()) return templates;
  if (in_config.is_string()) return {{"default", in_config.get<std::string>()}};
  for (const Json& entry : in_config) {
    const auto name = entry.at("name").get<std::string>();
    if (name.find('/') != std::string::npos) {  // It becomes a file's name on saving.
      throw InputError("{}: the chat template name `{}` holds a slash; rename it",
                       (folder / kConfigFile).string(), name);
    }
    templates[name] = entry.at("template").get<std::string>();
  }
  return templates;
}

// A token is written as its text, or as an object with settings.
AddedToken read_token(const Json& token, bool special_by_default) {
  if (token.is_string()) return {.content = token.get<std::string>()};
  const bool special = token.value("special", special_by_default);
  return {.content = token.at("content").get<std::string>(),
          .special = special,
          .normalized = token.value("normalized", !special),
          .single_word = token.value("single_word", false),
          .lstrip = token.value("lstrip", false),
          .rstrip = token.value("rstrip", false)};
}

void read_tokens(const Json& config, TokenizerFiles& files) {
  const auto add_special = [&](const std::string& name, const Json& token) {
    if (!token.is_string() && !token.is_object()) return;
    files.special_tokens.push_back(read_token(token, true));
    if (name.ends_with("_token")) files.named_tokens[name] = files.special_tokens.back().content;
  };
  // In transformers' order, which decides the ids of tokens that are new.
  for (const std::string name : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    add_special(name + "_token", config.value(name + "_token", Json()));
  }
  for (const auto& [key, value] : config.items()) {
    if (key.ends_with("_token") && !files.named_tokens.contains(key)) add_special(key, value);
  }
  const Json extra =
      config.value("extra_special_tokens", config.value("additional_special_tokens", Json()));
  for (const auto& [key, value] : extra.items()) add_special(key, value);

  std::map<std::pair<size_t, std::string>, AddedToken> by_id;  // Shorter numbers first.
  const Json declared = config.value("added_tokens_decoder", Json());
  for (const auto& [id, token] : declared.items())
    by_id[{id.size(), id}] = read_token(token, false);
  for (auto& [id, token] : by_id) files.declared_tokens.push_back(std::move(token));
}

// The tokens of added_tokens.json that tokenizer.json lacks, also only for an older config.
void merge_added_tokens(const fs::path& folder, Json& config, const std::string& tokenizer_json) {
  if (config.contains("added_tokens_decoder") || !fs::exists(folder / kAddedTokensFile)) return;
  const Json listed = read_json_object(folder / kAddedTokensFile);
  const LargeJson file = LargeJson::parse(tokenizer_json, nullptr, /*allow_exceptions=*/false);
  if (!file.is_object()) return;  // Its own reader says what is wrong.
  TokenizerFiles named;
  read_tokens(config, named);
  Json& declared = config["added_tokens_decoder"] = Json::object();
  for (const auto& [content, id] : listed.items()) {
    const bool is_special =
        std::ranges::count(named.special_tokens, content, &AddedToken::content) > 0;
    declared[std::to_string(id.get<uint32_t>())] = {{"content", content}, {"special", is_special}};
  }
  for (const LargeJson& token : file.value("added_tokens", LargeJson::array()))
    declared.erase(token.at("id").dump());
}

void adopt_config(Json config, TokenizerFiles& files) {
  // The generic class obeys tokenizer.json, while a model's class may rebuild parts of it.
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  config.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
  config.erase("auto_map");
  config.erase("chat_template");
  read_tokens(config, files);
  files.add_prefix_space = config.value("add_prefix_space", Json()) == true;
  files.config_json = dump_json(config, 2) + "\n";
}

// transformers mends only the Mistral models that were saved before its version 5.
bool has_wrong_mistral_regex(const fs::path& folder) {
  if (!fs::exists(folder / "config.json")) return false;
  const Json model = read_if_present(folder / "config.json");
  const std::string version = model.value("transformers_version", "");
  const std::string type = model.value("model_type", "mistral");
  return version.empty() ||
         (version < "5" && (type == "mistral" || type == "mistral3" || type == "ministral" ||
                            type == "voxtral" || type == "pixtral"));
}

// The pattern by which Mistral's own tokenizer splits words, in place of the first step.
std::string with_tekken_regex(const std::string& text, const std::string& origin) {
  constexpr size_t kLeastTokens = 100'000;
  constexpr std::string_view kBefore = R"([^\r\n\p{L}\p{N}]?)";
  constexpr std::string_view kUpper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  constexpr std::string_view kLower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  constexpr std::string_view kRest = R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  Json tokenizer = parse_json(text, origin);
  if (tokenizer["model"]["vocab"].size() <= kLeastTokens) return text;
  Json& steps = tokenizer["pre_tokenizer"]["pretokenizers"];
  if (!steps.is_array() || steps.empty())
    throw InputError("{}: fix_mistral_regex needs a sequence of pre-tokenizers; unset it", origin);
  const std::string pattern =
      fmt::format("{0}{1}*{2}+|{0}{1}+{2}*|{3}", kBefore, kUpper, kLower, kRest);
  steps[0] = {{"type", "Split"},
              {"pattern", {{"Regex", pattern}}},
              {"behavior", "Isolated"},
              {"invert", false}};
  return dump_json(tokenizer, 2);
}

// A model without merges whose ids follow `tokens`, and then the end-of-text token.
TokenizerFiles without_merges(const std::vector<std::string>& tokens, const Json& pre_tokenizer,
                              const Json& decoder) {
  Json::object_t vocabulary;
  // Appended directly, since inserting by key searches all the keys before it.
  for (const std::string& token : tokens) vocabulary.emplace_back(token, vocabulary.size());
  const Json end_of_text = {{"id", tokens.size()}, {"content", kEndOfText}, {"single_word", false},
                            {"lstrip", false},     {"rstrip", false},       {"normalized", false},
                            {"special", true}};
  const Json model = {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}};
  TokenizerFiles files;
  files.tokenizer_json = dump_json({{"version", "1.0"},
                                    {"added_tokens", Json::array({end_of_text})},
                                    {"pre_tokenizer", pre_tokenizer},
                                    {"decoder", decoder},
                                    {"model", model}},
                                   2);
  adopt_config({{"eos_token", kEndOfText}, {"clean_up_tokenization_spaces", false}}, files);
  return files;
}

}  // namespace

std::optional<fs::path> TokenizerFiles::main_file(const fs::path& source) {
  if (fs::is_regular_file(source)) return source;
  for (const char* name : {kTokenizerFile, "tokenizer.model", "spiece.model"}) {
    if (fs::exists(source / name)) return source / name;
  }
  return std::nullopt;
}

TokenizerFiles TokenizerFiles::read(const fs::path& source) {
  const std::optional<fs::path> file = main_file(source);
  if (!file) {
    throw InputError(
        "{}: has no {} or tokenizer.model; name a folder that has one, or write it with "
        "transformers' `AutoTokenizer.from_pretrained(folder).save_pretrained(folder)`",
        source.string(), kTokenizerFile);
  }
  // A file that is named stands alone: as a folder, it holds nothing.
  const fs::path& folder = source;
  Json config = read_if_present(folder / kConfigFile);
  TokenizerFiles files;
  const std::string origin = (folder / kConfigFile).string();
  try {
    if (config.value("split_special_tokens", Json()) == true)
      throw InputError("{}: `split_special_tokens` is not supported; set it to false", origin);
    merge_special_tokens_map(folder, config);
    add_class_defaults(folder, config);
    files.tokenizer_json = read_vocabulary(*file, config);
    if (config.value("fix_mistral_regex", Json()) == true && has_wrong_mistral_regex(folder))
      files.tokenizer_json = with_tekken_regex(files.tokenizer_json, file->string());
    config.erase("fix_mistral_regex");
    files.chat_templates = read_templates(folder, config.value("chat_template", Json()));
    merge_added_tokens(folder, config, files.tokenizer_json);
    files.prompting = take_prompting(config, origin);
    for (auto& [name, text] : files.chat_templates) text = files.prompting.taken_out_of(text);
    adopt_config(std::move(config), files);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw InputError("{}: a token or chat template is malformed: {}", origin,
                     message.substr(message.find("] ") + 2));
  }
  return files;
}

TokenizerFiles TokenizerFiles::for_bytes() {
  std::vector<std::string> tokens(256);
  for (size_t byte = 0; byte < tokens.size(); ++byte) {
    tokens[byte] = spell_bytes(std::string(1, static_cast<char>(byte)));
  }
  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", false},
                           {"trim_offsets", false},
                           {"use_regex", false}};
  return without_merges(tokens, byte_level, byte_level);
}

TokenizerFiles TokenizerFiles::for_characters(std::span<const char32_t> code_points) {
  require(std::ranges::adjacent_find(code_points, std::greater_equal{}) == code_points.end(),
          "a character tokenizer needs sorted, distinct code points");
  std::vector<std::string> tokens(code_points.size());
  std::ranges::transform(code_points, tokens.begin(), to_utf8);
  return without_merges(tokens, nullptr, {{"type", "Fuse"}});
}

void TokenizerFiles::write(const fs::path& folder, const Prompting& run) const {
  make_folders(folder);
  write_file_atomically(folder / kTokenizerFile, tokenizer_json);
  Json config = Json::parse(config_json);
  if (Json saved = run.to_json(); !saved.empty()) config[kPromptingKey] = std::move(saved);
  write_file_atomically(folder / kConfigFile, dump_json(config, 2) + "\n");
  for (const auto& [name, source] : chat_templates) {
    const fs::path path =
        name == "default" ? folder / kTemplateFile : folder / kTemplateFolder / (name + ".jinja");
    make_folders(path.parent_path());
    write_file_atomically(path, run.built_into(source));
  }
}

}  // namespace hone::text
