# Every target sets up what it needs inside this folder; none needs root.
BUILD ?= build
# CUDA=1 builds against the libtorch in a CUDA wheel of PyTorch: TORCH, or else one that it fetches.
CUDA := 0
TORCH :=
WHEEL := $(abspath $(or $(TORCH),$(if $(filter 1,$(CUDA)),.toolchain/cuda/torch)))
RUN := scripts/in-env
HONE := $(BUILD)/bin/hone
# The oldest PyTorch that hone builds against, and the one that the GPU bundle needs.
OLD_TORCH := 2.11.0
BUNDLE_TORCH := .toolchain/torch-$(OLD_TORCH)

.PHONY: build all quickstart test test-outside test-gpu gpu-bundle old-torch lint format types \
        bench env configure clean

build: configure
	$(RUN) cmake --build $(BUILD) --target program $(JOBS:%=-j %)

quickstart: build
	examples/quickstart/run $(HONE)

all: configure
	$(RUN) cmake --build $(BUILD) $(JOBS:%=-j %)

test: all
	$(RUN) ctest --test-dir $(BUILD) --output-on-failure --parallel
	HONE=$(abspath $(HONE)) $(RUN) pytest -m 'not outside'

test-outside: all
	HONE=$(abspath $(HONE)) $(RUN) pytest -m outside

test-gpu:
	$(MAKE) build CUDA=1
	$(HONE) devices --check
	HONE=$(abspath $(HONE)) $(RUN) pytest tests/backends/cuda/test_parity.py --real-gpu

gpu-bundle: env $(BUNDLE_TORCH)/bin/patchelf
	$(RUN) cmake -S . -B $(BUILD)/gpu -G Ninja --log-level=WARNING -DHONE_CUDA=ON -DHONE_TESTS=OFF \
	  -DHONE_STAND_IN=ON -DHONE_PYTHON=OFF -DHONE_TORCH=$(abspath $(BUNDLE_TORCH))/torch
	$(RUN) cmake --build $(BUILD)/gpu $(JOBS:%=-j %) --target hone_main hone_cuda hone_ggml hone_xla stand_in_gpu \
	  $(addprefix hone_command_,train eval plan devices generate chat serve export)
	PATH="$$PATH:$(abspath $(BUNDLE_TORCH))/bin" \
	  $(RUN) python scripts/gpu_bundle.py $(BUILD)/gpu $(BUILD)/hone-gpu.tar.gz $(OLD_TORCH)

old-torch: configure
	$(RUN) python scripts/other_torch.py $(BUILD) $(OLD_TORCH)

lint: configure
	$(RUN) scripts/lint $(BUILD)

format: env
	$(RUN) scripts/lint --fix

types: build
	$(RUN) python scripts/python_types.py $(BUILD)

bench: configure
	$(RUN) cmake --build $(BUILD) --target program peak $(JOBS:%=-j %)
	$(RUN) python bench/run.py --build $(BUILD) $(ARGS)

env:
	@scripts/setup-env

.toolchain/cuda/torch: | env
	$(RUN) pip install --quiet --target .toolchain/cuda torch==2.13.0

$(BUNDLE_TORCH)/bin/patchelf: | env
	$(RUN) pip install --quiet --upgrade --target $(BUNDLE_TORCH) torch==$(OLD_TORCH) 'patchelf>=0.17'

configure: env $(if $(TORCH),,$(if $(WHEEL),.toolchain/cuda/torch))
	@$(RUN) cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DHONE_WERROR=$(if $(CI),ON,OFF) \
	  -DHONE_CUDA=$(CUDA) -DHONE_TORCH=$(WHEEL) -U'TORCH_*'

clean:
	rm -rf $(BUILD)
