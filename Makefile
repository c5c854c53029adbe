# Build output and tools live outside the checkout, so that a fresh clone reuses them.
export DROVER_CACHE_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/drover
export CARGO_TARGET_DIR ?= $(DROVER_CACHE_DIR)/target
BIN := $(CARGO_TARGET_DIR)/debug

.PHONY: bench test-browser packages test-root test-install crds demo test build lint

# Runs the whole story in the sandbox, and narrates it.
demo: build
	python3 tests/sandbox/install.py kubernetes
	"$(BIN)/drover-sandbox" demo

# The end-to-end tests run the binaries, so those are built first.
test: build
	python3 tests/sandbox/install.py kubernetes moto chart cfn-lint
	cargo test --locked --workspace --no-fail-fast

# The web page in headless Chromium. It needs chromedriver on the PATH.
test-browser:
	cargo test --locked --workspace --test page -- --ignored --test-threads 1

build:
	cargo build --locked --workspace

# The chart's copy of the CRDs, and the API reference. A test fails when either is stale.
crds: build
	"$(BIN)/drover" crds > packaging/helm/drover/files/crds.yaml
	"$(BIN)/drover" reference > docs/api.md

# The debs, rpms, images and charts. See docs/packages.md.
PROFILE ?= release
ARCHES ?= $(shell uname -m)
DIST ?= dist
TARGETS := $(ARCHES:%=%-unknown-linux-gnu)
WITH_TOOLS := PATH="$(DROVER_CACHE_DIR)/tools/chart/bin:$(DROVER_CACHE_DIR)/tools/zig/bin:$$PATH"
ifeq ($(PROFILE),debug)
packages: build
	python3 tests/sandbox/install.py chart
	$(WITH_TOOLS) packaging/build.sh "$(DIST)" "$(BIN)"
else
packages:
	python3 tests/sandbox/install.py chart zig
	cargo build --locked --release -p drover-coordinator -p drover-agent -p drover
	$(WITH_TOOLS) cargo zigbuild --locked --release -p drover-agent -p drover $(TARGETS:%=--target %.2.26)
	$(WITH_TOOLS) packaging/build.sh "$(DIST)" "$(CARGO_TARGET_DIR)/release" $(TARGETS:%="$(CARGO_TARGET_DIR)/%/release")
endif

# The packages under real systemd and a real kubelet.
test-root: export DROVER_PACKAGES := $(CARGO_TARGET_DIR)/dist
test-root:
	tests/packaging/prepare.sh
	python3 tests/sandbox/install.py kubernetes
	$(MAKE) packages PROFILE=debug DIST="$(DROVER_PACKAGES)"
	cargo test --locked --workspace --test packaging \
		--config "target.'cfg(unix)'.runner='$(CURDIR)/tests/packaging/isolate.sh'" -- --ignored --test-threads=1

# The CLI of the last commit, installed outside the checkout.
test-install:
	tests/packaging/install-cli.sh

# Clippy shares nothing with a build, so it gets a folder of its own and can run beside one.
lint:
	cargo fmt --all --check
	CARGO_TARGET_DIR="$(CARGO_TARGET_DIR)/lint" cargo clippy --locked --workspace --all-targets -- -D warnings

# Holds plans to their cost and speed targets. SEEDS="2 3" tries other generated scenarios.
bench: build
	cargo build --locked --release -p drover
	"$(BIN)/planning-bench" "$(CARGO_TARGET_DIR)/release/drover" $(SEEDS)
	python3 tests/sandbox/install.py kubernetes
	cargo build --locked --release -p drover-agent
	"$(BIN)/agent-bench" "$(CARGO_TARGET_DIR)/release/drover-agent"
	"$(BIN)/launch-bench"
	cargo bench --locked -p drover-planner --bench consolidation
	"$(BIN)/fleet-bench"
