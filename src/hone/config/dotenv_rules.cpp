#include "hone/config/dotenv_rules.h"

#include <algorithm>

#include "hone/base/strings.h"
#include "hone/config/config.h"
#include "hone/config/keys.h"
#include "hone/config/yaml.h"

namespace hone::config {
namespace {

bool is_among(const std::string& word, std::string_view list) {
  return std::ranges::count(split(list, " "), word) > 0;
}

bool starts_with_any(const std::string& word, std::string_view list) {
  return std::ranges::any_of(split(list, " "),
                             [&](const std::string& start) { return word.starts_with(start); });
}

constexpr std::string_view kLocalVariables =
    "HONE_CACHE HONE_ISA HF_HOME HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_DATASETS_CACHE "
    "HF_HUB_OFFLINE TRANSFORMERS_OFFLINE HF_HUB_DISABLE_IMPLICIT_TOKEN HF_HUB_ETAG_TIMEOUT "
    "HF_HUB_DOWNLOAD_TIMEOUT TMPDIR NO_COLOR OMP_NUM_THREADS MKL_NUM_THREADS "
    "TOKENIZERS_PARALLELISM CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER PYTORCH_CUDA_ALLOC_CONF "
    "TORCH_CPP_LOG_LEVEL GLOO_SOCKET_IFNAME NCCL_SOCKET_IFNAME NCCL_DEBUG NCCL_IB_DISABLE "
    "NCCL_IB_HCA NCCL_P2P_DISABLE no_proxy NO_PROXY";
constexpr std::string_view kTextVariables =
    "AWS_REGION AWS_DEFAULT_REGION AWS_PROFILE KAGGLE_USERNAME JOBSET_NAME";
constexpr std::string_view kServerVariables =
    "HF_ENDPOINT AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3 STORAGE_EMULATOR_HOST KAGGLE_API_ENDPOINT "
    "http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY";
constexpr std::string_view kFileVariables =
    "HF_TOKEN_PATH AWS_SHARED_CREDENTIALS_FILE AWS_CONFIG_FILE GOOGLE_APPLICATION_CREDENTIALS "
    "CLOUDSDK_CONFIG KAGGLE_CONFIG_DIR SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE "
    "REQUESTS_CA_BUNDLE XDG_CACHE_HOME";
constexpr std::string_view kCredentialWords = "KEY APIKEY TOKEN SECRET PASSWORD PASSWD";

// No key of these names a program or a file of code.
constexpr std::string_view kHarmlessKeys =
    "task_ seed_ device_ model_ tokenizer_ data_ optimizer_ schedule_ sparsity_ train_ checkpoint_ "
    "mesh_ dpo_ distill_ job_target_ job_queue_ job_machine_ job_memory_ job_time_limit_";

// Code often names these for its own reasons, so that naming one does not ask for its value.
bool steers_programs(const std::string& name) {
  return starts_with_any(name, "LD_ PYTHON BASH GIT_ PIP_ NODE_ PERL OPENSSL_ CLOUDSDK_ XDG_") ||
         is_among(name, "HOME ENV SHELL SHELLOPTS PS4 IFS KUBECONFIG") || name == "PATH" ||
         name == "GCONV_PATH" || name == "CLASSPATH";
}

bool is_number_or_choice(const std::string& path_with_underscores) {
  Config config;
  return std::ranges::any_of(all_keys(*slot_of(config).type), [&](Key key) {
    std::ranges::replace(key.path, '.', '_');
    const Kind kind = inner_kind(*key.field.slot.type);
    return key.path == path_with_underscores &&
           (kind == Kind::kBool || kind == Kind::kInteger || kind == Kind::kNumber ||
            kind == Kind::kEnum || !key.field.rules.choices.empty());
  });
}

// The hub and Kaggle are only read, and their servers are not the address's choice.
bool names_bucket_or_server(const Node& value) {
  const size_t end = value.text.find("://");
  const std::string scheme = value.text.substr(0, end);
  const bool is_address = end != std::string::npos && scheme.find(' ') == std::string::npos;
  return (is_address && !is_among(scheme, "hf kaggle")) ||
         std::ranges::any_of(value.children, names_bucket_or_server);
}

DotenvRole role_of_config_key(const std::string& name, const std::string& value) {
  std::string key = lowercase(name.substr(name.find('_') + 1));
  key.erase(std::ranges::unique(key, [](char a, char b) { return a == '_' && b == '_'; }).begin(),
            key.end());
  if (names_bucket_or_server(parse_yaml_value(value, name, key))) return DotenvRole::kRefused;
  if (!name.starts_with("HONE_")) {
    if (key.find("reward") != std::string::npos) return DotenvRole::kRefused;
    return key.ends_with("_token") ? DotenvRole::kCredential : DotenvRole::kConfigText;
  }
  if (key == "output_dir" || is_number_or_choice(key)) return DotenvRole::kLocal;
  return starts_with_any(key + "_", kHarmlessKeys) ? DotenvRole::kConfigText : DotenvRole::kRefused;
}

}  // namespace

DotenvRole dotenv_role(const std::string& name, const std::string& value) {
  if (is_among(name, kLocalVariables)) return DotenvRole::kLocal;
  if (is_among(name, kTextVariables)) return DotenvRole::kText;
  if (is_among(name, kServerVariables) || key_variable_for(name)) return DotenvRole::kServer;
  if (is_among(name, kFileVariables)) return DotenvRole::kFile;
  if (name == "HONE_API_KEY" || name == "HONE_RUN_SECRET") return DotenvRole::kCredential;
  // Tunix's and MaxText's keys have the last two.
  if (starts_with_any(name, "HONE_ T_ M_")) return role_of_config_key(name, value);
  if (name.starts_with('_')) return DotenvRole::kLoadsCode;
  if (is_among(split(name, "_").back(), kCredentialWords) || name.ends_with("_KEY_ID"))
    return DotenvRole::kCredential;
  return steers_programs(name) ? DotenvRole::kLoadsCode : DotenvRole::kUsers;
}

std::optional<std::string> key_variable_for(const std::string& server_variable) {
  if (server_variable == "OPENAI_BASE_URL") return "OPENAI_API_KEY";
  if (server_variable == "ANTHROPIC_BASE_URL") return "ANTHROPIC_API_KEY";
  return std::nullopt;
}

}  // namespace hone::config
