#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hone/text/jinja/render.h"
#include "hone/text/tokenizer.h"

// Finds what the assistant says in the one rendering of a whole chat. Each message is a dict
// tagged with its index, so the render tells which bytes the template's loop wrote for it.
namespace hone::text {

using RenderChat = std::function<jinja::Rendering(std::span<const jinja::Value> messages,
                                                  bool add_generation_prompt)>;

// What a template writes around an assistant's words, learnt from a sample chat.
struct TurnLayout {
  struct Ending {
    std::string text;
    size_t spoken;  // How much of it is the assistant's: up to and including the closing token.
  };

  bool loops_over_messages = false;
  std::vector<std::string> headers;  // Longest first.
  std::vector<Ending> endings;
  std::optional<int32_t> end_id;
  std::string end_text;
};

TurnLayout probe_layout(const Tokenizer& tokenizer, const RenderChat& render);

// The bytes of `whole` that the assistant says in the messages from `first` on.
std::vector<ByteRange> find_replies(const TurnLayout& layout, const RenderChat& render,
                                    std::span<const jinja::Value> messages, size_t first,
                                    const jinja::Rendering& whole);

}  // namespace hone::text
