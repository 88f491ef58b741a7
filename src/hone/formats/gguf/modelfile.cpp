#include <initializer_list>

#include "hone/base/error.h"
#include "hone/formats/gguf/parts.h"
#include "hone/text/chat.h"
#include "hone/text/prompting.h"

// Ollama's templates are Go's, not Jinja. This one is put together from the text that the model's
// template writes around the messages of sample chats.
namespace hone::formats::gguf {

namespace {

// What stands before, between and after the messages. Empty if the template refuses the chat or
// leaves out a message.
std::vector<std::string> text_around(const text::Tokenizer& tokenizer,
                                     std::initializer_list<const char*> roles) {
  Json messages = Json::array();
  for (const char* role : roles) {
    messages.push_back({{"role", role}, {"content", fmt::format("740295831{}", messages.size())}});
  }
  std::string rest;
  try {
    rest = text::render_chat(tokenizer, messages, {.add_generation_prompt = true});
  } catch (const InputError&) {
    return {};
  }
  // Ollama adds the BOS itself where the tokenizer does.
  const std::string_view bos = tokenizer.token_text(tokenizer.bos_id().value_or(-1));
  if (tokenizer.encode("a").front() == tokenizer.bos_id() && rest.starts_with(bos))
    rest.erase(0, bos.size());
  std::vector<std::string> parts;
  for (const Json& message : messages) {
    const std::string content = message["content"];
    const size_t at = rest.find(content);
    if (at == std::string::npos) return {};
    parts.push_back(rest.substr(0, at));
    rest.erase(0, at + content.size());
  }
  parts.push_back(rest);
  return parts;
}

// A string constant, so that no text is taken for the template's or the Modelfile's own syntax.
std::string constant(const std::string& text) {
  if (text.empty()) return "";
  std::string escaped;
  for (const char c : text) {
    if (c == '\n') {
      escaped += "\\n";
    } else if (c == '"' || c == '\\' || static_cast<uint8_t>(c) < ' ') {
      escaped += fmt::format("\\x{:02x}", c);
    } else {
      escaped += c;
    }
  }
  return "{{ \"" + escaped + "\" }}";
}

std::optional<std::string> go_template(const text::Tokenizer& tokenizer) {
  const text::Prompting::Form form = tokenizer.prompting().form;
  if (form == text::Prompting::Form::kHeadings) {
    return "{{ if .System }}{{ .System }}" + constant("\n\n") + "{{ end }}" +
           constant(text::kInstructionHeading) + "{{ .Prompt }}" + constant(text::kResponseHeading);
  }
  if (form == text::Prompting::Form::kPlain || !tokenizer.has_chat_template())
    return "{{ .Prompt }}";
  const std::vector<std::string> turns = text_around(tokenizer, {"user", "assistant", "user"});
  const std::vector<std::string> system = text_around(tokenizer, {"system", "user"});
  if (turns.empty()) return std::nullopt;
  std::string start = constant(turns[0]);
  // A template without a place for a system message gets it before the first question.
  start = "{{ if .System }}" + (system.empty() ? start : constant(system[0])) + "{{ .System }}" +
          constant(system.empty() ? "\n\n" : system[1]) + "{{ else }}" + start + "{{ end }}";
  return start +
         "\n{{- range $i, $_ := .Messages }}"
         "\n{{- $last := eq (len (slice $.Messages $i)) 1 }}"
         "\n{{- if eq .Role \"user\" }}{{ .Content }}{{ if $last }}" +
         constant(turns[3]) + "{{ else }}" + constant(turns[1]) +
         "{{ end }}"
         "\n{{- else if eq .Role \"assistant\" }}{{ .Content }}{{ if not $last }}" +
         constant(turns[2]) +
         "{{ end }}"
         "\n{{- end }}{{ end }}";
}

}  // namespace

std::optional<std::string> modelfile(const std::string& file, const text::Tokenizer& tokenizer,
                                     const std::vector<int32_t>& stop_ids) {
  const std::optional<std::string> chat = go_template(tokenizer);
  if (!chat) return std::nullopt;
  std::string recipe = fmt::format("FROM ./{}\nTEMPLATE \"\"\"{}\"\"\"\n", file, *chat);
  for (const int32_t id : stop_ids) {
    const std::string_view stop = tokenizer.token_text(id);
    // The syntax has no escapes. The file's own stop ids cover what is left out here.
    if (stop.empty() || stop.find_first_of("\"\r\n") != std::string_view::npos) continue;
    recipe += fmt::format("PARAMETER stop \"{}\"\n", stop);
  }
  return recipe;
}

}  // namespace hone::formats::gguf
