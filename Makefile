# Build output and tools live outside the checkout, so that a fresh clone reuses them.
export DROVER_CACHE_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/drover
export CARGO_TARGET_DIR ?= $(DROVER_CACHE_DIR)/target
BIN := $(CARGO_TARGET_DIR)/debug
RELEASE := $(CARGO_TARGET_DIR)/release

.PHONY: sim sim-guards fuzz deny bench test-browser test-reference packages push test-aarch64 test-upgrade test-root test-boot test-iam test-install crds demo test build lint

# Runs the whole story in the sandbox, and narrates it.
demo: build
	python3 tests/sandbox/install.py kubernetes
	"$(BIN)/drover-sandbox" demo

# The end-to-end tests run the binaries, so those are built first.
test: build
	python3 tests/sandbox/install.py kubernetes moto chart aws cfn-lint
	RUST_TEST_THREADS=4 cargo test --locked --workspace --no-fail-fast

# The real-world files in the folder that DROVER_REFERENCE_DIR names.
test-reference: build
	python3 tests/sandbox/install.py kubernetes
	cargo test --locked --workspace --test cli --test e2e -- --ignored the_reference_

# The web page in headless Chromium. It needs chromedriver on the PATH.
test-browser:
	cargo test --locked --workspace --test page -- --ignored --test-threads 1

build:
	cargo build --locked --workspace

# The chart's copy of the CRDs, and the API reference. A test fails when either is stale.
crds: build
	"$(BIN)/drover" crds > packaging/helm/drover/files/crds.yaml
	"$(BIN)/drover" reference > docs/api.md

# The debs, rpms, image and charts. See docs/packages.md.
PROFILE ?= release
ARCHES ?= $(shell uname -m)
DIST ?= dist
TARGETS = $(ARCHES:%=%-unknown-linux-gnu)
# The builds for an old C library, since the image's agent is copied to hosts too.
PORTABLE := $(CARGO_TARGET_DIR)/portable
WITH_TOOLS := PATH="$(DROVER_CACHE_DIR)/tools/chart/bin:$(DROVER_CACHE_DIR)/tools/zig/bin:$$PATH"
ifeq ($(PROFILE),debug)
packages: build
	python3 tests/sandbox/install.py chart
	$(WITH_TOOLS) packaging/build.sh "$(DIST)" "$(BIN)"
else
NATIVE := $(shell uname -m)-unknown-linux-gnu
packages:
	python3 tests/sandbox/install.py chart zig
	rustup target add $(TARGETS)
	$(WITH_TOOLS) CARGO_TARGET_DIR="$(PORTABLE)" cargo zigbuild --locked --release --workspace \
		--bin drover-coordinator --bin drover-agent --bin drover $(patsubst %,--target %.2.26,$(sort $(TARGETS) $(NATIVE)))
	$(WITH_TOOLS) packaging/build.sh "$(DIST)" "$(PORTABLE)/$(NATIVE)/release" $(TARGETS:%="$(PORTABLE)/%/release")
endif

# The same for both architectures, with the image pushed to IMAGE under a tag that the charts name.
push:
	$(if $(IMAGE),,$(error name the repository, as in: make push IMAGE=registry.example.com/drover))
	$(MAKE) packages ARCHES="x86_64 aarch64" PUSH_TO="$(IMAGE)"

# The agent's tests, built for Graviton and run under QEMU. It needs Linux 6.7, qemu-user and libc6-arm64-cross.
test-aarch64:
	python3 tests/sandbox/install.py zig
	rustup target add aarch64-unknown-linux-gnu
	$(WITH_TOOLS) CARGO_TARGET_DIR="$(PORTABLE)" \
		CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="$(CURDIR)/tests/packaging/run-aarch64.sh" \
		cargo-zigbuild test --locked --no-fail-fast --target aarch64-unknown-linux-gnu.2.26 --lib -p drover-agent -p drover-health

# A cluster made by the release FROM, upgraded to this checkout. It builds that release too.
FROM ?= 9888dac
test-upgrade:
	python3 tests/sandbox/install.py kubernetes chart
	tests/packaging/build-release.sh "$(FROM)" "$(DROVER_CACHE_DIR)/releases/$(FROM)"
	$(MAKE) build
	DROVER_RELEASE="$(DROVER_CACHE_DIR)/releases/$(FROM)" cargo test --locked --workspace --test packaging -- --ignored an_earlier_release

# The packages under real systemd and a real kubelet, and the tests of bad disks and networks.
test-root: export DROVER_PACKAGES := $(CARGO_TARGET_DIR)/dist
test-root:
	tests/packaging/prepare.sh
	python3 tests/sandbox/install.py kubernetes moto terraform
	$(MAKE) packages PROFILE=debug DIST="$(DROVER_PACKAGES)"
	cargo test --locked --workspace --test packaging --test e2e \
		--config "target.'cfg(unix)'.runner='$(CURDIR)/tests/packaging/isolate.sh'" -- --ignored --skip the_reference_ --skip an_earlier_release --test-threads=1

# The coordinator's user data, booted in QEMU until its node opens. It needs root, on Debian 12.
test-boot: build
	tests/boot/prepare.sh
	python3 tests/sandbox/install.py kubernetes
	tests/packaging/isolate.sh python3 tests/boot/boot.py "$(BIN)"

# The requests of a run in the sandbox, against the CloudFormation template's policies. It needs npm.
test-iam: build
	tests/iam/prepare.sh
	python3 tests/sandbox/install.py kubernetes cfn-lint
	PYTHONPATH=tests/boot python3 tests/iam/iam.py "$(BIN)"

# The CLI of the last commit, installed outside the checkout.
test-install:
	tests/packaging/install-cli.sh

# Clippy shares nothing with a build, so it gets a folder of its own and can run beside one.
lint:
	cargo fmt --all --check
	CARGO_TARGET_DIR="$(CARGO_TARGET_DIR)/lint" cargo clippy --locked --workspace --all-targets -- -D warnings

# Licences, sources and banned crates. Advisories need a database from the network, and are left out.
deny:
	python3 tests/sandbox/install.py deny
	"$(DROVER_CACHE_DIR)/tools/deny/bin/cargo-deny" --locked check bans licenses sources

# 10,000 seeds of the simulation, or with REPLAY=SEED the story of one. See docs/reliability.md.
sim:
	cargo build --locked --release --workspace --bin drover-sim
	"$(RELEASE)/drover-sim" $(REPLAY:%=--replay %)

# Breaks each guard in turn, and fails unless the simulation notices.
sim-guards:
	tests/sim/break_guards.py

# The fuzz tests of `make test`, with many times the cases.
fuzz:
	DROVER_FUZZ_TIMES=100 cargo test --locked --workspace --lib fuzz_ -- --nocapture

# Every figure of docs/performance.md. SEEDS="2 3" plans other generated scenarios.
bench:
	python3 tests/sandbox/install.py kubernetes
	cargo build --locked --release --workspace
	"$(RELEASE)/planning-bench" "$(RELEASE)/drover" $(SEEDS)
	cargo bench --locked --workspace --bench consolidation
	"$(RELEASE)/cost-sim" burst
	"$(RELEASE)/cost-sim" wave --seeds 9
	"$(RELEASE)/cost-sim" wave --minutes 1440
	"$(RELEASE)/cost-sim" spot --minutes 120
	"$(RELEASE)/cost-sim" batch --minutes 120
	"$(RELEASE)/fleet-bench"
	"$(RELEASE)/launch-bench"
	"$(RELEASE)/agent-bench" "$(RELEASE)/drover-agent"
	"$(RELEASE)/scale-bench"
