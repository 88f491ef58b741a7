#pragma once

#include "hone/model/decoder.h"

// Telling what LoRA adds to a decoder from its base.
namespace hone::model {

// Whether it is trained and saved under LoRA: an adapter's, or a copy of the base's.
bool is_adaptation(const Decoder& decoder, const Parameter& parameter);

// As Decoder::replace(), but without_adapters() still has the old values, and a tied head is set
// free. An undefined `value` leaves the values as they are.
void replace_by_copy(Decoder& decoder, const std::string& name, const Tensor& value = {});

inline bool is_copy(const Decoder& decoder, const std::string& name) {
  return decoder.copies.originals.contains(name);
}

// `head` is not read if the head is tied.
void set_trained_rows(Decoder& decoder, const std::optional<ops::TrainedRows>& tokens,
                      const std::optional<ops::TrainedRows>& head);

// The model before it was adapted.
Decoder without_adapters(Decoder decoder);
// One's base under the adaptations of another, which has the same ones with other values.
Decoder with_adapters_of(Decoder decoder, Decoder other);
// Gives `decoder` the layers' weights of `other`, which has the same base, but for either's copies.
void share_base(Decoder& decoder, Decoder other);

}  // namespace hone::model
