#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Each command is a module of its own that `main` loads by name once the arguments are parsed, so
// a command pays only for the libraries that it uses, and `--help` for none.
namespace hone::cli {

struct ConfigArguments {
  std::string file;
  std::vector<std::string> overrides;
};

struct TrainArguments {
  ConfigArguments config;
  bool profile = false;
};

struct InitArguments {
  std::string data;
  std::vector<std::string> overrides;
  std::string model;
  std::string output = "tune.yaml";
  bool force = false;
};

struct PlanArguments {
  ConfigArguments config;
  bool json = false;
  std::optional<std::string> on;
  bool compile = false;
  std::optional<std::string> stablehlo;  // A folder.
};

struct ConvertArguments {
  ConfigArguments config;
  std::string output = "-";
  bool force = false;
  std::optional<std::string> on;
};

struct DataArguments {
  ConfigArguments config;
  int64_t rows = 3;
  bool json = false;
};

struct EvalArguments {
  ConfigArguments config;
  std::vector<std::string> checkpoints;
  std::optional<std::string> answers;  // A file.
  bool json = false;
};

// What `generate`, `chat` and `serve` share. What is unset comes from the model or the command.
struct AnswerArguments {
  std::string model;
  std::string device = "auto";
  std::string precision = "auto";
  std::optional<std::string> system;
  bool generation_config = true;
  int64_t default_max_tokens = 1024;
  std::optional<int64_t> max_tokens;
  double default_temperature = 0;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  uint64_t seed = 0;
  std::vector<std::string> stop;
  std::optional<bool> think;
};

struct GenerateArguments : AnswerArguments {
  std::optional<std::string> prompt;
  std::optional<std::string> input;
  std::optional<std::string> prompt_column;
  std::string encoding;
  int64_t samples = 1;
  int64_t batch_size = 64;
  bool raw = false;
  bool json = false;
};

struct ServeArguments : AnswerArguments {
  std::string host = "127.0.0.1";
  int port = 8000;
  std::string key_file;
  std::string name;
  int64_t batch_size = 32;
  int64_t queue_size = 64;
  std::optional<double> cache_gib;
  int64_t prefix_tokens = 8192;
  std::vector<std::string> adapters;  // NAME=SOURCE
  int64_t max_request_bytes = int64_t{1} << 20;
};

struct ReportArguments {
  std::vector<std::string> runs;
  std::string output = "report.html";
};

struct TokenizeArguments {
  std::string model;
  bool chat = false;
  bool generation_prompt = false;
};

struct ExportArguments {
  std::string run;
  std::string folder;
  std::string format = "hf";
  bool merge = false;
  bool adapter = false;
  std::string type;
};

struct PushArguments {
  std::string folder;
  std::string repository;
  bool is_public = false;
};

struct DevicesArguments {
  bool check = false;
  bool json = false;
};

struct CacheArguments {
  bool prune = false;
  double days = 30;
  bool runs = false;
  bool json = false;
};

struct SchemaArguments {
  bool markdown = false;
  bool dialects = false;
};

// What one flag sets below `job`.
struct JobSetting {
  std::string flag;
  std::vector<std::string> path;
  std::vector<std::string> values;  // None for an empty map.
  bool is_list = false;
};

struct JobArguments {
  std::string verb;
  std::vector<std::string> words;  // A config and overrides, a name, or pools, as the verb takes.
  std::vector<JobSetting> settings;
  std::vector<JobSetting> borrowed_defaults;
  bool json = false;

  std::vector<std::string> sweeps;
  std::string env_file;
  bool dry_run = false;
  std::string manifest_file;
  std::string kustomize_folder;
  bool wait = false;
  std::string timeout;

  std::string state;
  std::string name_part;
  std::string name_pattern;
  std::string awaited;
  bool force = false;
  bool follow = false;
  bool main_only = false;
  std::string kueue_api;
  bool apply = false;
};

extern "C" {
void hone_init(const InitArguments& arguments);
void hone_train(const TrainArguments& arguments);
void hone_plan(const PlanArguments& arguments);
void hone_convert(const ConvertArguments& arguments);
void hone_data(const DataArguments& arguments);
void hone_eval(const EvalArguments& arguments);
void hone_generate(const GenerateArguments& arguments);
void hone_chat(const AnswerArguments& arguments);
void hone_serve(const ServeArguments& arguments);
void hone_report(const ReportArguments& arguments);
void hone_tokenize(const TokenizeArguments& arguments);
void hone_export(const ExportArguments& arguments);
void hone_push(const PushArguments& arguments);
void hone_devices(const DevicesArguments& arguments);
void hone_cache(const CacheArguments& arguments);
void hone_job(const JobArguments& arguments);
void hone_schema(const SchemaArguments& arguments);
}

}  // namespace hone::cli
