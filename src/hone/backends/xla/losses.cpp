#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>

#include "hone/backends/xla/backend.h"
#include "hone/backends/xla/loops.h"
#include "hone/base/integers.h"
#include "hone/ops/autograd.h"

namespace hone::backends::xla {
namespace {

// From a context, hidden rows, their head, and a tensor with a row for each, to tensors with a
// value for each. Only the first has a gradient.
using RowFunction =
    std::function<Tensors(const ops::Context&, const Tensor&, const ops::Head&, const Tensor&)>;

// Those of a head's tensors that may be trained. The weight is first.
std::vector<Tensor*> tensors_in(ops::Head& head) {
  auto& [weight, bias, adapter, shard] = head.projection;
  std::vector<Tensor*> all = {&weight.values};
  if (bias.defined()) all.push_back(&bias);
  if (adapter) all.insert(all.end(), {&adapter->a, &adapter->b});
  if (head.rows) all.push_back(&head.rows->values);
  return all;
}

// Takes the rows in blocks, so that no device holds more logits than the context allows.
class Blocks {
 public:
  Blocks(const ops::Context& context, const Tensor& hidden, const ops::Head& head,
         const Tensor& other, RowFunction function)
      : context_(context), head_(head), function_(std::move(function)), inputs_{hidden} {
    if (hidden.size(0) % context.backend->lanes() == 0) lanes_ = context.backend->lanes();
    rows_ = hidden.size(0) / lanes_;
    count_ = std::min(ceil_div(rows_ * head.vocabulary(), context.logits_at_once), rows_);
    for (const Tensor& all : {hidden, other, context.noise})
      blocked_.push_back(all.defined() ? to_blocks(all.detach()) : all);
    // The weight is gathered once, and its gradient is summed over the lanes once.
    Tensor& weight = head_.projection.weight.values;
    weight = weight_for_each_lane(context.precision, weight, lanes_);
    for (Tensor* tensor : tensors_in(head_))
      inputs_.push_back(std::exchange(*tensor, tensor->detach()));
  }

  // The backward pass computes each block again.
  Tensors results() const {
    Tensors all = run({}).results;
    all[0] = ops::with_backward({all[0]}, inputs_, {}, [blocks = *this](const Tensors& grads) {
      return blocks.run(grads[0]).grads;
    })[0];
    return all;
  }

  // The weighted sum of the first result, and then the results. Since its gradient is known ahead,
  // each block is computed only once.
  Tensors weighted_sum(const Tensor& weights) const {
    const bool trains =
        c10::GradMode::is_enabled() && std::ranges::any_of(inputs_, ops::is_trained);
    auto [all, ahead] = run(trains ? weights.mul(context_.loss_scale) : Tensor());
    const auto backward = [ahead, scale = context_.loss_scale](const Tensors& grads) {
      Tensors scaled;
      for (const Tensor& grad : ahead)
        scaled.push_back(grad.defined() ? grad.mul(grads[0].div(scale)) : grad);
      return scaled;
    };
    all.insert(all.begin(), ops::with_backward({all[0].dot(weights)}, inputs_, {}, backward)[0]);
    return all;
  }

 private:
  struct Pass {
    Tensors results;
    Tensors grads;  // Of the inputs, given that of the first result.
  };

  // Each block has a part of every lane. The last is filled up with zeros.
  Tensor to_blocks(const Tensor& x) const {
    Shape widths(2 * x.dim());
    widths.back() = round_up(rows_, count_) - rows_;
    return at::constant_pad_nd(x.unflatten(0, {lanes_, rows_}), widths)
        .unflatten(1, {count_, -1})
        .transpose(0, 1)
        .flatten(1, 2);
  }

  Tensor from_blocks(const Tensor& x) const {
    return x.unflatten(1, {lanes_, -1})
        .transpose(0, 1)
        .flatten(1, 2)
        .narrow(1, 0, rows_)
        .flatten(0, 1);
  }

  // Gives the head's gradients with this block's added, the results, and the rows' gradient.
  Tensors run_block(const Tensor& i, Tensors sums, const Tensor& slopes) const {
    const at::AutoGradMode with_graph(slopes.defined());
    ops::Context context = context_;
    if (context.noise.defined()) context.noise = element_at(blocked_[2], i);
    ops::Head head = head_;
    Tensors trained;
    for (size_t place = 1; Tensor* tensor : tensors_in(head)) {
      if (inputs_[place++].requires_grad() && slopes.defined())
        trained.push_back(*tensor = tensor->detach().requires_grad_());
    }
    const Tensor rows = element_at(blocked_[0], i).requires_grad_(slopes.defined());
    Tensors results = function_(context, by_lanes(rows), head, element_at(blocked_[1], i));
    if (slopes.defined()) {
      results[0].backward(element_at(slopes, i));
      results.push_back(rows.grad());
      for (size_t place = 0; place < sums.size(); ++place)
        sums[place] = sums[place].add(trained[place].grad());
    }
    sums.insert(sums.end(), results.begin(), results.end());
    return sums;
  }

  Pass run(const Tensor& grad) const {
    const at::NoGradGuard no_graph;
    const std::span of_head = std::span(inputs_).subspan(1);
    const Tensor slopes = grad.defined() ? to_blocks(grad) : grad;
    Tensors zeros;
    for (const Tensor& input : of_head) {
      if (grad.defined() && input.requires_grad()) zeros.push_back(input.new_zeros(input.sizes()));
    }
    const Tensors ends = scan(count_, zeros, [&](const Tensor& i, const Tensors& sums) {
      return run_block(i, sums, slopes);
    });
    Pass pass;
    for (const Tensor& stack : std::span(ends).subspan(zeros.size()))
      pass.results.push_back(from_blocks(stack));
    if (!grad.defined()) return pass;
    pass.grads = {pass.results.back()};
    pass.results.pop_back();
    for (size_t next = 0; const Tensor& input : of_head)
      pass.grads.push_back(input.requires_grad() ? ends[next++] : Tensor());
    return pass;
  }

  ops::Context context_;
  ops::Head head_;  // Outside autograd.
  RowFunction function_;
  Tensors inputs_;   // The hidden rows, and the head's tensors.
  Tensors blocked_;  // The hidden rows, the other tensor, and dropout's keys.
  int64_t lanes_ = 1;
  int64_t rows_ = 0;  // Of each lane.
  int64_t count_ = 1;
};

// [rows]. Written out, it passes over the logits fewer times than log_softmax() and gather() do.
Tensor target_losses(const Tensor& logits, const Tensor& targets) {
  const Tensor x = logits.detach();
  const Tensor top = x.amax(1, true);
  const Tensor log_sum = x.sub(top).exp().sum(1, true).log();
  const Tensor ids = targets.to(at::kInt);
  const Tensor is_target = ids.unsqueeze(1).eq(at::arange(x.size(1), ids.options()));
  const Tensor chosen = x.masked_fill(is_target.logical_not(), 0).sum(1, true);
  return ops::with_backward(
      {log_sum.sub(chosen.sub(top)).squeeze(1)}, {logits}, {},
      [=](const Tensors& grads) -> Tensors {
        return {
            x.sub(top).sub(log_sum).exp().sub(is_target.to(at::kFloat)).mul(grads[0].unsqueeze(1))};
      })[0];
}

}  // namespace

ops::CrossEntropy Xla::cross_entropy(const ops::Context& context, const Tensor& hidden,
                                     const ops::Head& head, const Tensor& targets,
                                     const Tensor& weights) const {
  const auto score = [](const ops::Context& own, const Tensor& rows, const ops::Head& its_head,
                        const Tensor& ids) -> Tensors {
    const Tensor logits = ops::logits(own, rows, its_head);
    return {target_losses(logits, ids), logits.argmax(-1).eq(ids)};
  };
  const Tensors all = Blocks(context, hidden, head, targets, score).weighted_sum(weights);
  return {all[0], all[1], all[2]};
}

Tensor Xla::log_probabilities(const ops::Context& context, const Tensor& hidden,
                              const ops::Head& head, const Tensor& targets,
                              double temperature) const {
  const auto score = [temperature](const ops::Context& own, const Tensor& rows,
                                   const ops::Head& its_head, const Tensor& ids) -> Tensors {
    const Tensor logits = ops::logits(own, rows, its_head);
    return {target_losses(temperature == 1 ? logits : logits.div(temperature), ids).neg()};
  };
  return Blocks(context, hidden, head, targets, score).results()[0];
}

ops::Divergence Xla::divergence(const ops::Context& context, const Tensor& hidden,
                                const ops::Head& head, const ops::Teacher& teacher,
                                const Tensor& weights) const {
  ops::Head teachers = teacher.head;
  Tensor& weight = teachers.projection.weight.values;
  weight = gathered_weight(context.precision, weight);
  const auto compare = [&](const ops::Context& own, const Tensor& rows, const ops::Head& its_head,
                           const Tensor& taught) -> Tensors {
    return {row_divergences(own, rows, its_head,
                            {taught, teachers, teacher.temperature, teacher.reverse})};
  };
  const Tensors all = Blocks(context, hidden, head, teacher.hidden, compare).weighted_sum(weights);
  return {all[0], all[1]};
}

}  // namespace hone::backends::xla
