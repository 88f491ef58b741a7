#include "hone/parallel/pass_scheduler.h"

#include <ATen/ops/full.h>

#include <ranges>

namespace hone::parallel {

Passes::Passes(PassScheduler& scheduler, int64_t layers, std::vector<PassHooks*> hooks)
    : scheduler_(scheduler),
      layers_(layers),
      hooks_(std::move(hooks)),
      id_(std::ssize(scheduler.models_)) {
  scheduler.models_.push_back(this);
}

Passes::~Passes() { scheduler_.models_[id_] = nullptr; }

int64_t Passes::layer_at(int64_t place, Direction direction) const {
  return direction == Direction::kForward ? place : layers_ - 1 - place;
}

void Passes::enter(int64_t layer, Direction direction) {
  const int64_t place = layer_at(layer, direction);
  if (direction_ != direction || place < visited_) {
    scheduler_.serve_until(2 * id_ + static_cast<int>(direction));
    begin(direction);
  }
  while (visited_ <= place) advance();
}

void Passes::begin(Direction direction) {
  direction_ = direction;
  visited_ = 0;
  for (PassHooks* hooks : hooks_) hooks->begin_pass();
}

void Passes::advance() {
  if (visited_ > 0) leave_layer();
  for (PassHooks* hooks : hooks_) hooks->enter(layer_at(visited_, *direction_), *direction_);
  ++visited_;
}

void Passes::leave_layer() {
  for (PassHooks* hooks : std::views::reverse(hooks_))
    hooks->leave(layer_at(visited_ - 1, *direction_), *direction_);
}

void Passes::finish() {
  if (!direction_) return;
  while (visited_ < layers_) advance();
  leave_layer();
  for (PassHooks* hooks : hooks_) hooks->end_pass();
  direction_.reset();
}

void PassScheduler::drain() {
  if (shards_.size() == 1) return;
  serve_until(-1);
  for (const Passes* model : models_) {
    if (model == nullptr) continue;
    for (PassHooks* hooks : model->hooks_) hooks->forget();
  }
}

// The highest wish wins. That puts forward passes first, so that backward ones stay together.
void PassScheduler::serve_until(int64_t wish) {
  while (true) {
    for (Passes* model : models_) {
      if (model != nullptr) model->finish();
    }
    const auto chosen = shards_.all_gather(at::full({1}, wish, at::kLong)).max().item<int64_t>();
    if (chosen == wish) return;
    models_.at(chosen / 2)->begin(static_cast<Direction>(chosen % 2));
  }
}

}  // namespace hone::parallel
