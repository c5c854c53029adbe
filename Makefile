# Build output and tools live outside the checkout, so that a fresh clone reuses them.
export DROVER_CACHE_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/drover
export CARGO_TARGET_DIR ?= $(DROVER_CACHE_DIR)/target
BIN := $(CARGO_TARGET_DIR)/debug

.PHONY: crds demo test build lint

# Runs the whole story in the sandbox, and narrates it.
demo: build
	python3 tests/sandbox/install.py kubernetes
	"$(BIN)/drover-sandbox" demo

# The end-to-end tests run the binaries, so those are built first.
test: build
	python3 tests/sandbox/install.py kubernetes moto chart cfn-lint
	cargo test --locked --workspace --no-fail-fast

build:
	cargo build --locked --workspace

# The chart's copy of the CRDs. A test fails when it is stale.
crds: build
	"$(BIN)/drover" crds > packaging/helm/drover/files/crds.yaml

# Clippy shares nothing with a build, so it gets a folder of its own and can run beside one.
lint:
	cargo fmt --all --check
	CARGO_TARGET_DIR="$(CARGO_TARGET_DIR)/lint" cargo clippy --locked --workspace --all-targets -- -D warnings
