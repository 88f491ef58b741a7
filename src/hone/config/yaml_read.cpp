#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/mark.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "hone/base/error.h"
#include "hone/config/text_file.h"
#include "hone/config/yaml.h"
#include "hone/config/yaml_text.h"

namespace hone::config {
namespace {

// After aliases are expanded.
constexpr size_t kMaxValues = 100'000;
constexpr size_t kMaxTextBytes = size_t{8} << 20;
constexpr size_t kMaxKeysInMap = 5'000;
constexpr int kMaxDocuments = 8;  // All but one must be empty.

constexpr std::string_view kStandardTag = "tag:yaml.org,2002:";

// Builds from yaml-cpp's events, as its own tree hides repeated keys and has no bounds.
class Builder final : public YAML::EventHandler {
 public:
  // Without a `key`, the text is a whole file.
  Builder(const std::string& text, std::string origin, std::string key)
      : lines_(split(text, "\n")),
        origin_(std::move(origin)),
        key_(std::move(key)),
        is_utf8_(is_utf8(text)) {
    for (const std::string& line : lines_) {
      const size_t indent = line.find_first_not_of(" \t");
      tab_indented_.push_back(indent != std::string::npos && line[indent] != '#' &&
                              line.find('\t') < indent);
    }
    root_ = make(Node::Form::kNull, {});
  }

  Node take() { return std::move(root_); }

  [[noreturn]] void refuse_syntax(const YAML::Exception& error) const {
    refuse_tab(error.mark);
    refuse_pasted(error.mark);
    const Node place = make(Node::Form::kNull, error.mark);
    if (!key_.empty()) {
      place.refuse(key_, fmt::format("not valid YAML ({}); for plain text, put quotes inside the "
                                     "shell's: '\"text\"'",
                                     error.msg));
    }
    place.refuse("", fmt::format("not valid YAML ({}); check the indentation, quotes and brackets "
                                 "here and just above",
                                 error.msg));
  }

  void OnDocumentStart(const YAML::Mark& mark) override {
    anchors_.clear();
    if (++documents_ > kMaxDocuments || !root_.is_null()) extra_document_ = mark;
    if (documents_ > kMaxDocuments) refuse_extra_document();
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Node node = make(Node::Form::kNull, mark);
    charge(node, open_.size(), node);
    place(std::move(node), anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    Node node = make(
        tag == std::string(kStandardTag) + "null" ? Node::Form::kNull : Node::Form::kScalar, mark);
    check_tag(node, tag);
    node.text = is_utf8_ ? mend_escapes(value) : value;
    if (!is_utf8(node.text)) node.refuse(key_, "the text is not UTF-8; save it as UTF-8");
    if (const auto problem = pasted_word_problem(value); problem && tag == "?") {
      node.refuse(key_, *problem);
    }
    if (open_.empty() || open_.back().is_block) refuse_tab(mark);
    node.is_string = tag == "!" || tag.ends_with(":str");
    charge(node, open_.size(), node);
    place(std::move(node), anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const Node alias = make(Node::Form::kNull, mark);
    const auto target = anchors_.find(anchor);
    if (target == anchors_.end()) alias.refuse(key_, "an alias inside its own anchor; remove it");
    charge(target->second, open_.size(), alias);
    place(target->second, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value style) override {
    open(make(Node::Form::kList, mark), tag, anchor, style);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value style) override {
    open(make(Node::Form::kMap, mark), tag, anchor, style);
  }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    Node node;
    YAML::anchor_t anchor;
    bool is_block;
    std::optional<Node> key;  // Read, and waiting for its value.
    std::vector<Node> merged;
  };

  Node make(Node::Form form, const YAML::Mark& mark) const {
    const int line = std::clamp(mark.line + 1, 1, static_cast<int>(lines_.size()));
    return {.form = form, .origin = key_.empty() ? fmt::format("{}:{}", origin_, line) : origin_};
  }

  void refuse_tab(const YAML::Mark& mark) const {
    if (static_cast<size_t>(mark.line) < lines_.size() && tab_indented_[mark.line]) {
      make(Node::Form::kNull, mark).refuse(key_, "indented with a tab; YAML needs spaces");
    }
  }

  // The parser may stumble a line or two after the cause.
  void refuse_pasted(YAML::Mark mark) const {
    const int last = std::min(mark.line, static_cast<int>(lines_.size()) - 1);
    for (mark.line = last; mark.line >= std::max(last - 2, 0); --mark.line) {
      if (const auto problem = pasted_line_problem(lines_[mark.line])) {
        make(Node::Form::kNull, mark).refuse(key_, *problem);
      }
    }
  }

  [[noreturn]] void refuse_extra_document() const {
    make(Node::Form::kNull, *extra_document_)
        .refuse(key_, "a second YAML document starts here; remove the `---` or the stray text");
  }

  void check_tag(const Node& node, const std::string& tag) const {
    for (const char* known : {"str", "int", "float", "bool", "null", "map", "seq"}) {
      if (tag == std::string(kStandardTag) + known) return;
    }
    if (tag.size() > 1) node.refuse(key_, fmt::format("unknown tag {:.80}; remove it", tag));
  }

  void charge(const Node& node, size_t depth, const Node& place) {
    text_bytes_ += node.text.size() + node.key.size();
    if (++values_ > kMaxValues || text_bytes_ > kMaxTextBytes) {
      place.refuse(key_, fmt::format("expands to more than {} values or {} bytes; use fewer "
                                     "aliases, or a glob for many files",
                                     kMaxValues, kMaxTextBytes));
    }
    if (depth > kMaxDepth) {
      place.refuse(key_, fmt::format("nested more than {} levels deep; flatten it", kMaxDepth));
    }
    for (const Node& child : node.children) charge(child, depth + 1, place);
  }

  // Anchors inside anchors would otherwise keep a copy of a value for each level.
  void charge_copy(const Node& node, const Node& anchored) {
    anchored_bytes_ += node.text.size() + node.key.size();
    if (++anchored_values_ > kMaxValues || anchored_bytes_ > kMaxTextBytes) {
      anchored.refuse(key_, fmt::format("the anchors hold more than {} values or {} bytes; remove "
                                        "those that no alias names",
                                        kMaxValues, kMaxTextBytes));
    }
    for (const Node& child : node.children) charge_copy(child, anchored);
  }

  void open(Node node, const std::string& tag, YAML::anchor_t anchor,
            YAML::EmitterStyle::value style) {
    check_tag(node, tag);
    charge(node, open_.size(), node);
    open_.push_back({std::move(node), anchor, style == YAML::EmitterStyle::Block});
  }

  void close() {
    Open last = std::move(open_.back());
    open_.pop_back();
    for (Node& source : last.merged) {
      if (!source.is_map()) source.refuse("<<", "only maps can be merged; check the anchor");
      for (Node& child : source.children) {
        if (last.node.find(child.key) == nullptr) append(last.node, std::move(child));
      }
    }
    place(std::move(last.node), last.anchor);
  }

  static void append(Node& map, Node child) {
    if (map.children.size() == kMaxKeysInMap) {
      child.refuse("", fmt::format("a map of more than {} keys; is this a config?", kMaxKeysInMap));
    }
    map.children.push_back(std::move(child));
  }

  std::string current_path() const {
    std::string path = key_;
    for (const Open& level : open_) {
      if (level.key) path = join_keys(path, level.key->text);
    }
    return path;
  }

  void place(Node node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      charge_copy(node, node);
      anchors_[anchor] = node;
    }
    if (open_.empty()) {
      if (node.is_null()) return;
      if (extra_document_) refuse_extra_document();
      root_ = std::move(node);
    } else if (open_.back().node.is_list()) {
      open_.back().node.children.push_back(std::move(node));
    } else if (open_.back().key) {
      place_value(open_.back(), std::move(node));
    } else {
      if (!node.is_scalar()) node.refuse(current_path(), "a key is missing, or is not plain text");
      open_.back().key = std::move(node);
    }
  }

  void place_value(Open& map, Node value) {
    const Node& key = *map.key;
    if (key.text == "<<" && !key.is_string) {
      if (value.is_list()) {
        std::ranges::move(value.children, std::back_inserter(map.merged));
      } else {
        map.merged.push_back(std::move(value));
      }
    } else if (const Node* first = map.node.find(key.text)) {
      key.refuse(current_path(),
                 fmt::format("the key is repeated (first at {}); keep one", first->origin));
    } else {
      value.key = key.text;
      value.origin = key.origin;
      append(map.node, std::move(value));
    }
    map.key.reset();
  }

  std::vector<std::string> lines_;
  std::vector<bool> tab_indented_;
  std::string origin_;
  std::string key_;
  bool is_utf8_;
  Node root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  std::optional<YAML::Mark> extra_document_;
  int documents_ = 0;
  size_t values_ = 0;
  size_t text_bytes_ = 0;
  size_t anchored_values_ = 0;
  size_t anchored_bytes_ = 0;
};

}  // namespace

Node parse_yaml_value(const std::string& text, const std::string& origin, const std::string& key) {
  Builder builder(text, origin, key);
  // yaml-cpp lets the end of the input close an open quote, but not an end-of-document mark.
  std::istringstream stream(json_as_yaml(text) + (text.ends_with('\n') ? "...\n" : "\n...\n"));
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    builder.refuse_syntax(error);
  }
  return builder.take();
}

Node read_yaml_file(const fs::path& path) {
  return parse_yaml_value(read_text_file(path), path.string(), "");
}

}  // namespace hone::config
