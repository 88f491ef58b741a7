#include "hone/backends/xla/lazy_tensor.h"

#include "hone/backends/xla/hlo.h"
#include "hone/base/error.h"

namespace hone::backends::xla {
namespace {

// Never destroyed, since a tensor may outlive main().
std::map<int64_t, Cell*>& living_cells() {
  static auto* cells = new std::map<int64_t, Cell*>;
  return *cells;
}

class LazyTensorImpl final : public c10::TensorImpl {
 public:
  using Pointer = c10::intrusive_ptr<c10::TensorImpl>;

  LazyTensorImpl(std::shared_ptr<Cell> own, at::ScalarType type)
      : TensorImpl(c10::DispatchKeySet(c10::DispatchKey::XLA), c10::scalarTypeToTypeMeta(type),
                   kDevice),
        cell(std::move(own)) {
    set_sizes_contiguous(cell->read().shape());
  }

  Pointer shallow_copy_and_detach(const c10::VariableVersion& version,
                                  bool may_change) const override {
    auto copy = c10::make_intrusive<LazyTensorImpl>(cell, dtype().toScalarType());
    copy_tensor_metadata(this, copy.get(), version, may_change);
    return copy;
  }

  Pointer shallow_copy_and_detach(c10::VariableVersion&& version, bool may_change) const override {
    const c10::VariableVersion kept = std::move(version);
    return shallow_copy_and_detach(kept, may_change);
  }

  void shallow_copy_from(const Pointer& other) override {
    TensorImpl::shallow_copy_from(other);
    cell = dynamic_cast<const LazyTensorImpl&>(*other).cell;
  }

  std::shared_ptr<Cell> cell;
};

const std::shared_ptr<Cell>& shared_cell(const Tensor& tensor) {
  require(tensor.is_xla(), "an operation on XLA was given a tensor on another device");
  return dynamic_cast<const LazyTensorImpl&>(*tensor.unsafeGetTensorImpl()).cell;
}

// It is an argument, so that one program serves every element.
Value index_of(int64_t place) { return hlo::convert(number_value(place), at::kInt); }

}  // namespace

Cell::Cell(Value first, Layout stored_as) : value(std::move(first)), layout(std::move(stored_as)) {
  static int64_t made = 0;
  serial = ++made;
  if (value.node->is_array()) array = value.node;
  living_cells()[serial] = this;
}

Cell::~Cell() { living_cells().erase(serial); }

const std::map<int64_t, Cell*>& Cell::alive() { return living_cells(); }

const Value& Cell::read() {
  if (!stack) return value;
  const std::pair element{stack->value, place};
  if (value.node && (value.node->scope != 0 || value.node->element_of == element)) return value;
  const Outside outside;
  value = hlo::element_at(stack->value, index_of(place));
  value.node->element_of = element;
  return value;
}

// What a function writes reaches the stack through the loop that calls it.
void Cell::write(const Value& next) {
  if (!stack || next.node->scope != 0) {
    value = next;
    if (next.node->is_array()) array = next.node;
    return;
  }
  const Outside outside;
  stack->value = hlo::with_element(stack->value, index_of(place), next);
  value = {};
}

Cell& cell_of(const Tensor& tensor) { return *shared_cell(tensor); }

const Value& value_of(const Tensor& tensor) {
  Cell& cell = cell_of(tensor);
  const auto base = cell.base.lock();
  require(!base || base->changes() == cell.writes_of_base,
          "on XLA, a view cannot be read after its base has changed");
  return cell.read();
}

Tensor tensor_of(const Value& value, std::optional<at::ScalarType> type, Layout layout) {
  const at::ScalarType stated = type.value_or(value.type().element);
  return tensor_of(std::make_shared<Cell>(hlo::convert(value, stated), std::move(layout)), stated);
}

Tensor tensor_of(std::shared_ptr<Cell> cell, at::ScalarType type) {
  return at::detail::make_tensor<LazyTensorImpl>(std::move(cell), type);
}

Tensor view_of(const Tensor& base, const Value& value) {
  const std::shared_ptr<Cell>& of_base = shared_cell(base);
  if (value == of_base->read()) return tensor_of(of_base, base.scalar_type());
  Tensor view = tensor_of(value, base.scalar_type());
  Cell& cell = cell_of(view);
  cell.is_view = true;
  cell.base = of_base->is_view ? of_base->base : of_base;
  cell.writes_of_base = of_base->is_view ? of_base->writes_of_base : of_base->changes();
  return view;
}

void assign(const Tensor& tensor, const Value& value) {
  Cell& cell = cell_of(tensor);
  require(cell.base.expired(), "on XLA, a tensor cannot be changed through a view");
  cell.write(hlo::broadcast(hlo::convert(value, tensor.scalar_type()), tensor.sizes().vec()));
  ++cell.writes;
}

}  // namespace hone::backends::xla
