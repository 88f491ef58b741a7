#include <CLI/CLI.hpp>

#include <csignal>
#include <cstdio>
#include <exception>
#include <memory>
#include <new>
#include <string>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/module.h"
#include "hone/base/strings.h"
#include "hone/cli/commands.h"
#include "hone/cli/completion.h"
#include "hone/cli/examples.h"
#include "hone/cli/foreign.h"
#include "hone/cli/job_flags.h"
#include "hone/config/dotenv.h"

namespace hone::cli {
namespace {

enum ExitStatus { kDone = 0, kFailed = 1, kBadInput = 2, kStoppedAndSaved = 75 };

template <class Arguments>
void run_module(const std::string& name, const Arguments& arguments) {
  config::load_dotenv(".env");
  function_in_module<void(const Arguments&)>(name, "hone_" + name)(arguments);
}

template <class Arguments>
void add_command(CLI::App& app, const std::string& name, const std::string& summary,
                 const std::string& examples, void (*declare)(CLI::App&, Arguments&)) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand(name, summary);
  set_examples(*command, examples);
  declare(*command, *arguments);
  command->callback([name, arguments] { run_module(name, *arguments); });
}

void declare_config(CLI::App& command, ConfigArguments& arguments) {
  command.add_option("CONFIG", arguments.file, "A YAML file")->required();
  command.add_option("OVERRIDES", arguments.overrides, "key=value pairs that beat the file");
}

void declare_train(CLI::App& command, TrainArguments& arguments) {
  declare_config(command, arguments.config);
  command.add_flag("--profile", arguments.profile,
                   "Print each operation's time, and write a trace");
}

void declare_init(CLI::App& command, InitArguments& arguments) {
  command.add_option("DATA", arguments.data, "A data file, folder, glob or address")->required();
  command.add_option("OVERRIDES", arguments.overrides, "key=value pairs to keep as they are");
  command.add_option("--model", arguments.model, "A hub id or folder; by default a small one");
  command.add_option("-o,--output", arguments.output, "The config to write; - prints it")
      ->type_name("FILE");
  command.add_flag("--force", arguments.force, "Replace that file if it exists");
}

void declare_convert(CLI::App& command, ConvertArguments& arguments) {
  declare_config(command, arguments.config);
  command.add_option("-o,--output", arguments.output, "The config to write; - prints it")
      ->type_name("FILE");
  command.add_flag("--force", arguments.force, "Replace that file if it exists");
  command.add_option("--on", arguments.on, "The devices that it is for, such as h100:8")
      ->type_name("DEVICES");
}

void declare_plan(CLI::App& command, PlanArguments& arguments) {
  declare_config(command, arguments.config);
  command.add_option("--on", arguments.on, "Plan for other devices, such as v6e-256 or h100:8")
      ->type_name("DEVICES");
  command.add_flag("--compile", arguments.compile, "Compile a step with XLA, and show its memory");
  command.add_option("--emit-stablehlo", arguments.stablehlo, "Also write the programs there")
      ->type_name("FOLDER");
  command.add_flag("--json", arguments.json, "Print JSON");
}

void declare_data(CLI::App& command, DataArguments& arguments) {
  declare_config(command, arguments.config);
  command.add_option("--rows", arguments.rows, "Rows to show from each set")
      ->check(CLI::NonNegativeNumber);
  command.add_flag("--json", arguments.json, "Print JSON");
}

void declare_eval(CLI::App& command, EvalArguments& arguments) {
  declare_config(command, arguments.config);
  command.get_option("CONFIG")->description("A YAML file, or a run's folder");
  command
      .add_option("--checkpoint", arguments.checkpoints,
                  "Checkpoint or model folders, by glob; `base` is the model before training")
      ->type_name("GLOB")
      ->allow_extra_args(false);
  command
      .add_option("--answers", arguments.answers,
                  "Also write the answers of eval.metrics, as JSON Lines")
      ->type_name("FILE");
  command.add_flag("--json", arguments.json, "Print JSON");
}

void declare_answer(CLI::App& command, AnswerArguments& arguments) {
  command.add_option("MODEL", arguments.model, "A hub id, model folder or run folder")->required();
  command.add_option("--device", arguments.device, "Where to compute; auto takes a GPU if it can")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  command
      .add_option("--precision", arguments.precision,
                  "auto is bf16 on a GPU and fp32 on a CPU, where int8 and int4 are faster")
      ->check(CLI::IsMember({"auto", "fp32", "bf16", "int8", "int4"}));
  // Bound directly, an empty text would count as none given.
  command.add_option_function<std::string>(
      "--system", [&](const std::string& system) { arguments.system = system; },
      "A system message in place of the run's own; '' for none");
  command.add_option("--max-tokens", arguments.max_tokens, "The most tokens in an answer")
      ->default_str(std::to_string(arguments.default_max_tokens));
  command.add_option("--temperature", arguments.temperature, "0 takes the likeliest token");
  command.add_option("--top-k", arguments.top_k, "Sample among this many tokens; 0 is all");
  command.add_option("--top-p", arguments.top_p, "Sample within this share of the probability");
  command.add_option("--min-p", arguments.min_p,
                     "Drop tokens with less than this share of the likeliest one's probability");
  command.add_option("--repetition-penalty", arguments.repetition_penalty,
                     "Above 1, tokens that came before become less likely");
  command.add_flag("--generation-config,!--no-generation-config", arguments.generation_config,
                   fmt::format("Start from the model's generation_config.json; {} by default",
                               arguments.generation_config ? "on" : "off"));
}

void declare_chat(CLI::App& command, AnswerArguments& arguments) {
  declare_answer(command, arguments);
  command.add_flag("--think,!--no-think", arguments.think, "Set the template's enable_thinking");
  command.add_option("--seed", arguments.seed, "The same seed gives the same sample");
  command.add_option("--stop", arguments.stop, "End an answer with this text; may be repeated")
      ->allow_extra_args(false)
      ->default_str("");
}

void declare_generate(CLI::App& command, GenerateArguments& arguments) {
  auto* prompt = command.add_option("--prompt", arguments.prompt, "The user's message");
  auto* input = command
                    .add_option("--input", arguments.input,
                                "A data file of prompts; prints a JSON line for each answer")
                    ->type_name("FILE")
                    ->excludes(prompt);
  arguments.generation_config = false;
  arguments.default_max_tokens = 256;
  declare_chat(command, arguments);
  command.add_option("--samples", arguments.samples, "Answers to each prompt")
      ->check(CLI::Range(1, 1 << 16))
      ->needs(input);
  command.add_option("--batch-size", arguments.batch_size, "The most answers computed at once")
      ->check(CLI::Range(1, 4096))
      ->needs(input);
  command
      .add_option("--prompt-column", arguments.prompt_column,
                  "The column of the prompts; by default the run's own, or one of the usual names")
      ->needs(input);
  command.add_option("--encoding", arguments.encoding, "Of the file, such as windows-1252")
      ->needs(input);
  command.add_flag("--raw", arguments.raw, "Give the model the prompt's text and nothing else")
      ->excludes("--system")
      ->excludes("--think");
  command.add_flag("--json", arguments.json, "Print the text, ids and log-probabilities as JSON");
}

void declare_serve(CLI::App& command, ServeArguments& arguments) {
  arguments.default_temperature = 1;  // As in OpenAI's API.
  declare_answer(command, arguments);
  command.add_option("--host", arguments.host, "Any but a loopback address needs an API key");
  command.add_option("--port", arguments.port, "0 takes a free one")->check(CLI::Range(0, 65535));
  command
      .add_option("--api-key-file", arguments.key_file,
                  "Holds the key that clients must send; or set HONE_API_KEY")
      ->type_name("FILE");
  // Declared, so that no message about an unknown flag repeats the key.
  command.add_option("--api-key")->group("")->take_all()->each([](const std::string& /*key*/) {
    throw InputError(
        "--api-key: other users could read it in the list of processes; set HONE_API_KEY or give "
        "--api-key-file");
  });
  command.add_option("--name", arguments.name, "Answer to this model name only");
  command.add_option("--batch-size", arguments.batch_size, "The most answers computed at once")
      ->check(CLI::Range(1, 1024));
  command.add_option("--queue-size", arguments.queue_size, "The most answers that may wait")
      ->check(CLI::Range(0, 1024));
  command
      .add_option("--cache-gib", arguments.cache_gib,
                  "Memory for keys and values; by default half of what the model leaves")
      ->check(CLI::Range(1e-6, 1e6).description(""));
  command
      .add_option("--prefix-tokens", arguments.prefix_tokens,
                  "How much of earlier prompts to keep for those that begin alike")
      ->check(CLI::Range(0, 1 << 30).description(""));
  command
      .add_option("--adapter", arguments.adapters,
                  "Also serve this adapter of the same base, as the model NAME; may be repeated")
      ->type_name("NAME=RUN")
      ->allow_extra_args(false)
      ->default_str("");
  command.add_option("--max-request-bytes", arguments.max_request_bytes, "The largest body")
      ->check(CLI::Range(1, 64 << 20).description(""));
}

void declare_report(CLI::App& command, ReportArguments& arguments) {
  command.add_option("RUN", arguments.runs, "Run folders, finished or not")
      ->default_str("")
      ->required();
  command.add_option("-o,--output", arguments.output, "The page to write; - prints it")
      ->type_name("FILE");
}

void declare_tokenize(CLI::App& command, TokenizeArguments& arguments) {
  command.add_option("MODEL", arguments.model, "A hub id, model folder or run folder")->required();
  auto* chat = command.add_flag("--chat", arguments.chat, "Each line is a list of messages");
  command
      .add_flag("--generation-prompt", arguments.generation_prompt,
                "End with the header of the assistant's next turn")
      ->needs(chat);
}

void declare_export(CLI::App& command, ExportArguments& arguments) {
  command
      .add_option("RUN", arguments.run,
                  "A run folder, one of its checkpoints, or a config with model.weights")
      ->required();
  command.add_option("DIR", arguments.folder, "A new or empty folder")->required();
  auto* merge =
      command.add_flag("--merge", arguments.merge, "Add a LoRA adapter into its base model");
  command.add_flag("--adapter", arguments.adapter, "For gguf: write the LoRA adapter alone")
      ->excludes(merge);
  command
      .add_option("--format", arguments.format,
                  "hf for transformers and peft; gguf, which is merged, for llama.cpp and Ollama")
      ->check(CLI::IsMember({"hf", "gguf"}));
  command
      .add_option("--type", arguments.type,
                  "Of the weights; by default f32 for hf and f16 for gguf")
      ->transform(CLI::IsMember({"f32", "bf16", "f16", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0"},
                                CLI::ignore_case));
}

void declare_push(CLI::App& command, PushArguments& arguments) {
  command.add_option("DIR", arguments.folder, "A folder that `hone export` wrote")->required();
  command.add_option("REPO", arguments.repository, "A model on the Hub, as OWNER/NAME")->required();
  command.add_flag("--public", arguments.is_public, "Let anyone see it");
}

void declare_devices(CLI::App& command, DevicesArguments& arguments) {
  command.add_flag("--check", arguments.check, "Compare each GPU kernel with its reference");
  command.add_flag("--json", arguments.json, "Print JSON");
}

void declare_cache(CLI::App& command, CacheArguments& arguments) {
  auto* prune =
      command.add_flag("--prune", arguments.prune, "Remove what has not been used lately");
  command.add_option("--days", arguments.days, "How lately; 0 removes everything")
      ->check(CLI::Range(0.0, 36500.0).description(""))
      ->needs(prune);
  command
      .add_flag("--runs", arguments.runs, "Also the copies of runs that their buckets have whole")
      ->needs(prune);
  command.add_flag("--json", arguments.json, "Print JSON");
}

void declare_schema(CLI::App& command, SchemaArguments& arguments) {
  command.add_flag("--markdown", arguments.markdown, "Print the reference page instead");
  command.add_flag("--dialects", arguments.dialects,
                   "Print the fate of other systems' keys instead");
}

void add_commands(CLI::App& app) {
  add_command(app, "init", "Write a config that suits a data file and this machine",
              "hone init train.jsonl\n"
              "hone init chats.parquet --model Qwen/Qwen3-1.7B -o qwen.yaml\n"
              "hone init faq.csv data.columns='{prompt: Q, completion: A}'",
              declare_init);
  add_command(app, "train", "Run a config's task, resuming if it has a checkpoint",
              "hone train tune.yaml\n"
              "hone train tune.yaml optimizer.learning_rate=1e-4 output_dir=runs/slow\n"
              "hone train tune.yaml train.steps=5 output_dir=runs/trial --profile",
              declare_train);
  add_command(app, "plan", "Show the resolved config and what it costs",
              "hone plan tune.yaml\n"
              "hone plan tune.yaml model.lora.rank=8 --json\n"
              "hone plan maxtext base.yml model_name=llama3.1-8b --on v6e-256",
              declare_plan);
  add_command(app, "data", "Show the rows as the model will see them",
              "hone data tune.yaml --rows 5\n"
              "hone data tune.yaml data.max_length=256",
              declare_data);
  add_command(app, "eval", "Score checkpoints on every evaluation set",
              "hone eval runs/tune\n"
              "hone eval runs/tune eval.metrics=[exact_match,json]\n"
              "hone eval tune.yaml --checkpoint base --checkpoint 'step-*'",
              declare_eval);
  add_command(app, "report", "Draw runs on one HTML page",
              "hone report runs/tune\n"
              "hone report runs/fast runs/slow -o compare.html",
              declare_report);
  add_command(app, "generate", "Answer a prompt",
              "hone generate runs/tune --prompt 'Why is the sky blue?'\n"
              "hone generate runs/tune --input prompts.jsonl --temperature 0.8 --samples 4",
              declare_generate);
  add_command(app, "chat", "Talk with a model",
              "hone chat runs/tune --system 'Be brief.'\n"
              "hone chat HuggingFaceTB/SmolLM2-135M-Instruct --temperature 0.7",
              declare_chat);
  add_command(app, "serve", "Answer OpenAI's API for chat and completions",
              "hone serve runs/tune\n"
              "hone serve runs/tune --host 0.0.0.0 --api-key-file key.txt",
              declare_serve);
  add_command(app, "tokenize", "Turn each JSON line of standard input into token ids",
              "echo '\"Hello\"' | hone tokenize distilbert/distilgpt2\n"
              "hone tokenize runs/tune --chat < chats.jsonl",
              declare_tokenize);
  add_command(app, "export", "Write a run's weights for other programs",
              "hone export runs/tune merged --merge\n"
              "hone export runs/tune small --format gguf --type q4_k_m",
              declare_export);
  add_command(app, "push", "Upload an export to the Hugging Face Hub",
              "hone push merged me/tuned\n"
              "hone push small me/tuned-gguf --public",
              declare_push);
  add_command(app, "devices", "List the CPU, the memory and the GPUs that hone sees",
              "hone devices\n"
              "hone devices --check",
              declare_devices);
  add_command(app, "cache", "Show what hone's cache holds, or prune it",
              "hone cache\n"
              "hone cache --prune --days 7",
              declare_cache);
  add_command(app, "job", "Run a job on this machine, Kubernetes, Slurm or a TPU VM",
              "hone job submit tune.yaml --on prod\n"
              "hone job logs tune --follow",
              declare_job);
  add_command(app, "convert", "Write another system's config as hone's own",
              "hone convert params.yaml -o run.yaml\n"
              "hone convert maxtext base.yml model_name=qwen3-0.6b --on h100:8",
              declare_convert);
  add_dialects(app);
  add_command(app, "schema", "Print the JSON Schema of the config",
              "hone schema > hone.schema.json\n"
              "hone schema --markdown | less",
              declare_schema);
  CLI::App* completion = app.add_subcommand("completion", "Print a script for a shell's Tab key");
  declare_completion(*completion);
  set_examples(*completion,
               "source <(hone completion bash)\n"
               "source <(hone completion zsh)\n"
               "hone completion fish | source");
  set_examples(app,
               "hone init train.jsonl\n"
               "hone train tune.yaml\n"
               "hone report runs/tune\n"
               "hone serve runs/tune",
               "`hone COMMAND --help` has each command's flags and examples.");
}

void refuse_unknown_command(const CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (word.starts_with('-') || std::ranges::find(names, word) != names.end()) return;
  const auto near = nearest(word, names);
  throw InputError("`{}` is not a command; {}", word,
                   near ? fmt::format("did you mean `{}`?", *near) : "see `hone --help`");
}

void run(int argc, char** argv) {
  CLI::App app("Trains language models from one YAML file.", "hone");
  app.set_version_flag("--version", "hone " HONE_VERSION);
  app.option_defaults()->always_capture_default();
  app.require_subcommand(1);
  app.get_formatter()->enable_footer_formatting(false);  // An example must stay on one line.
  add_commands(app);
  if (argc > 1 && argv[1] == kCompleteWord) {
    print_candidates(app, {argv + 2, argv + argc});
    return;
  }
  if (argc > 1) refuse_unknown_command(app, argv[1]);
  std::vector<std::string> arguments = route_foreign_words(app, {argv + 1, argv + argc});
  std::ranges::reverse(arguments);  // As CLI11 takes them.
  try {
    app.parse(arguments);
  } catch (const CLI::Success& request) {
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::string words;
    for (const CLI::App* level = &app; !level->get_subcommands().empty();) {
      level = level->get_subcommands()[0];
      words += level->get_name() + " ";
    }
    throw InputError("{}; see `hone {}--help`", error.what(), words);
  }
  if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
}

int report(ExitStatus status, std::string_view message) {
  log::clear_bar();
  log::write(status == kStoppedAndSaved ? log::Level::kInfo : log::Level::kError, message);
  return status;
}

}  // namespace
}  // namespace hone::cli

int main(int argc, char** argv) {
  using namespace hone::cli;
  std::signal(SIGXFSZ, SIG_IGN);  // A file size limit is then a write error, like a full disk.
  try {
    run(argc, argv);
    return kDone;
  } catch (const hone::InputError& error) {
    return report(kBadInput, error.what());
  } catch (const hone::Interrupted& stop) {
    return report(kStoppedAndSaved, stop.what());
  } catch (const std::bad_alloc&) {
    return report(kFailed, "out of memory; lower train.micro_batch_tokens or use a smaller model");
  } catch (const std::exception& error) {
    return report(kFailed, error.what());
  }
}
