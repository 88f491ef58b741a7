# Every target sets up what it needs inside this folder; none needs root.
BUILD ?= build
RUN := scripts/in-env
HONE := $(BUILD)/bin/hone

.PHONY: build quickstart test lint format bench env configure clean

build: configure
	$(RUN) cmake --build $(BUILD) --target program $(JOBS:%=-j %)

quickstart: build
	examples/quickstart/run $(HONE)

test: configure
	$(RUN) cmake --build $(BUILD) $(JOBS:%=-j %)
	$(RUN) ctest --test-dir $(BUILD) --output-on-failure
	HONE=$(abspath $(HONE)) $(RUN) pytest

lint: configure
	$(RUN) scripts/lint $(BUILD)

format: env
	$(RUN) scripts/lint --fix

bench: configure
	$(RUN) cmake --build $(BUILD) --target program peak $(JOBS:%=-j %)
	$(RUN) python bench/train.py --build $(BUILD) $(ARGS)

env:
	@scripts/setup-env

configure: env
	@$(RUN) cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DHONE_WERROR=$(if $(CI),ON,OFF)

clean:
	rm -rf $(BUILD)
