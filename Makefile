export PATH := $(CURDIR)/target/tools/bin:$(PATH):/usr/sbin:/sbin
PYTHON_TOOLS := target/tools/python/bin
TEST_PYTHON := $(PYTHON_TOOLS)/python -B -m unittest discover -s python/tests

.PHONY: package check-install check-deploy check-api check-limits check-manual fuzz wheel test-python check-python
.PHONY: build demo test lint check-yang check-restconf openapi queries scenarios soak-crash bench bench-broker bench-datasets bench-line-rate bench-live bench-rdma soak bench-load
.PHONY: check-carriers check-nsi check-image check-upgrade bench-carriers bench-savings bench-trees bench-promises bench-forecast soak-simulation

build:
	@tools/scripts/install-tools.sh run
	cargo build --release --locked

# For example: make demo ARGS="--source /data/samples". On a terminal it stays up, with its portal, until Ctrl-C.
demo: build
	target/release/spanlease demo $(ARGS) $(if $(findstring --keep,$(ARGS)),,$(if $(MAKE_TERMOUT),--keep))

test: lint wheel
	cargo test --workspace --features rdma --locked --no-fail-fast
	npm --prefix portal test
	$(TEST_PYTHON)
	$(PYTHON_TOOLS)/python -B -m unittest tools.checks.manual.tests
	$(PYTHON_TOOLS)/python -B -m tools.checks.manual

# Runs the manual's commands and follows its links. To put real output into a page: ARGS="--update docs/tutorial.md"
check-manual: wheel
	@tools/scripts/install-tools.sh test
	cargo build --features rdma --locked
	$(PYTHON_TOOLS)/python -B -m tools.checks.manual $(ARGS)

# The Python package, in target/wheel. It is also installed where the tests and the manual's examples find it.
wheel:
	@tools/scripts/install-tools.sh wheel
	rm -rf target/wheel
	$(PYTHON_TOOLS)/pip wheel -q --no-index --no-deps --no-build-isolation -w target/wheel ./python
	$(PYTHON_TOOLS)/pip install -q --no-index --no-deps --force-reinstall target/wheel/*.whl

# The wheel's quick tests, which `make test` also runs. For some only: make test-python ARGS="-k reserve"
test-python: wheel
	cargo build --features rdma --locked
	$(TEST_PYTHON) $(ARGS)

# Needs root. The wheel with real Slurm, Airflow and PyTorch, and its leases. For some cases only: CASES="slurm lapse"
check-python: build wheel
	@tools/scripts/install-tools.sh python
	for env in airflow torch; do pip="target/tools/$$env/bin/python -m pip install -q --root-user-action=ignore"; \
		$$pip target/wheel/*.whl && $$pip --no-deps --force-reinstall target/wheel/*.whl || exit; done
	tools/scripts/isolate.sh $(PYTHON_TOOLS)/python -B -u -m tools.checks.python $(CASES)

lint:
	@tools/scripts/install-tools.sh test
	cargo fmt --all --check
	cargo fmt --manifest-path tools/fuzz/Cargo.toml --check
	python3 -B -m tools.checks.import_cycles
	cargo clippy --workspace --all-targets --features rdma,spanlease-agent/fuzzing --locked -- -D warnings
	cargo clippy --workspace --lib --bins --examples --locked -- -D warnings
	shellcheck tools/scripts/*.sh tools/scripts/guest/*.sh examples/*.sh python/*.sh .ci/run
	$(PYTHON_TOOLS)/ruff check examples python tools
	$(PYTHON_TOOLS)/ruff format --check examples python tools
	$(PYTHON_TOOLS)/mypy
	npm --prefix portal run lint

# Checks the RESTCONF driver's payloads with yanglint. It downloads the IETF's modules, unless given YANG_DIR=DIR.
check-yang:
	@tools/scripts/install-tools.sh yang
	tools/scripts/check-yang.sh

# Books and releases slices on a running server: RESTCONF_URL=http://127.0.0.1:PORT/restconf RESTCONF_LOGIN=USER:PASSWORD
check-restconf:
	cargo test --workspace --features rdma --locked --lib restconf::interop -- --ignored --nocapture

# The carriers' tests, with xmllint and Prism validating their traffic. It downloads the schemas, unless given SCHEMA_DIR=DIR.
check-carriers:
	@tools/scripts/install-tools.sh carriers
	tools/scripts/check-carriers.sh

# The NSI driver against a provider on loopback. NSI_FLAGS are as for `controller register`; see docs/internals/testing.md.
check-nsi:
	cargo test --workspace --features rdma --locked --test e2e carriers::nsi::another_s_provider -- --ignored

# Needs root. Builds the container image and runs a broker and agents from it. Without a registry: BASES=debootstrap
check-image:
	@tools/scripts/install-tools.sh image
	tools/scripts/check-image.sh

# Builds the released commit, and takes over its broker and agents in mid-transfer.
check-upgrade: build
	@tools/scripts/install-tools.sh upgrade
	tools/scripts/check-upgrade.sh target/release/spanlease

# A Debian package in target/package.
package:
	@tools/scripts/install-tools.sh package
	cargo build --release --features rdma --locked
	tools/scripts/package.sh target/release/spanlease

# Needs root, and installs nothing for good. For some cases only: CASES="deb units cargo". ARGS go to the demo.
check-install: package
	DEMO_ARGS="$(ARGS)" tools/scripts/check-install.sh $(CASES)

# Needs root. For some cases only: CASES="image chart monitoring"
check-deploy: build
	@tools/scripts/install-tools.sh deploy
	python3 -B -u -m tools.checks.deploy $(CASES)

# A generated client, and Schemathesis in each role. For example: make check-api ARGS="tenant --max-examples 500"
check-api: build
	@tools/scripts/install-tools.sh api
	tools/scripts/isolate.sh target/tools/api/bin/python -B -m tools.checks.api $(ARGS)

# Input past each limit of docs/reference/limits.md, under a memory cap. For some cases only: CASES="users topology"
check-limits: build
	@tools/scripts/install-tools.sh limits
	tools/scripts/isolate.sh python3 -B -m tools.checks.limits $(CASES)

# Each fuzz target for 5 minutes. For some only, or longer: make fuzz CASES="bfd units" MINUTES=60
fuzz:
	@tools/scripts/install-tools.sh fuzz
	tools/scripts/fuzz.sh $$(($(or $(MINUTES),5) * 60)) $(CASES)

# Rewrites broker/store/.sqlx, after a change to a query or a new migration.
queries:
	@tools/scripts/install-tools.sh run
	tools/scripts/describe-queries.sh

# Rewrites openapi/spanlease.json, docs/reference/commands.md and the Python package's types from the code.
openapi:
	@tools/scripts/install-tools.sh test
	UPDATE_OPENAPI=1 cargo test --workspace --features rdma --locked the_committed_
	python/generate-types.sh

# Runs the examples across an emulated WAN. Needs root. For some only: make scenarios CASES="training inference"
scenarios: build
	@tools/scripts/install-tools.sh scenarios
	python3 -B -u -m tools.scenarios $(CASES)

# Needs root and 9 GiB in /dev/shm. For some cases only, without touching the docs: make bench CASES="cut ecmp"
bench: build
	@tools/scripts/install-tools.sh bench
	python3 -B -m tools.bench $(CASES)

# Needs root and 6 GiB in /dev/shm. For some cases only, without touching the docs: CASES="messages share"
bench-live: build
	@tools/scripts/install-tools.sh bench-live
	python3 -B -m tools.bench.live $(CASES)

# TOPOLOGIES is a directory with b4.json and esnet6.json; docs/reference/performance.md says where they come from.
bench-broker: build
	@tools/scripts/install-tools.sh bench-broker
	target/tools/solver/bin/python -B -m tools.bench.planning "$(TOPOLOGIES)" $(CASES)

# Needs root and 9 GiB in /dev/shm. For some cases only, without touching the docs: CASES="small gateways"
bench-datasets: build
	@tools/scripts/install-tools.sh bench-datasets
	python3 -B -m tools.bench.datasets $(CASES)

# Needs root and 14 GiB in /dev/shm. For some cases only, without touching the docs: CASES="veth disk"
bench-line-rate: build
	@tools/scripts/install-tools.sh bench-line-rate
	python3 -B -m tools.bench.line_rate $(CASES)

# Needs root and 8 GiB in /dev/shm. It downloads two small models. For some cases only, without touching the docs: CASES="base edits"
bench-savings: build
	@tools/scripts/install-tools.sh bench-savings
	python3 -B -m tools.bench.savings $(CASES)

# Needs root and 5 GiB in /dev/shm. For some cases only, without touching the docs: CASES="three mesh"
bench-trees: build
	@tools/scripts/install-tools.sh bench-trees
	python3 -B -m tools.bench.trees "$(TOPOLOGIES)" $(CASES)

bench-carriers: build
	python3 -B -m tools.bench.carriers

# Runs 500 agents, for which it needs 6 GiB.
bench-load: build
	@tools/scripts/install-tools.sh bench-load
	python3 -B -m tools.bench.load

# Needs 10 GiB in /dev/shm and 10 GiB of disk. For some cases only, without touching the docs: CASES="bookings real"
bench-promises: build
	@tools/scripts/install-tools.sh bench-promises
	target/tools/sockets/bin/python -B -m tools.bench.promises $(CASES)

# TRACE is a directory with SNDlib's Abilene files; docs/reference/performance.md says where they come from.
bench-forecast:
	cargo build -p spanlease-planner --example forecast --locked
	python3 -B -m tools.bench.forecast "$(TRACE)"

# The deterministic simulation, with 10,000 faults. For another run: make soak-simulation FAULTS=500 SEED=7
soak-simulation:
	cargo build --release --workspace --bin spanlease-simulation --locked
	target/release/spanlease-simulation $(or $(FAULTS),10000) $(or $(SEED),0)

# That, and then mixed work under random faults and an audit. For another run: make soak MINUTES=5 SEED=7
soak: build soak-simulation
	@tools/scripts/install-tools.sh soak
	python3 -B -m tools.soak $(or $(MINUTES),30) $(or $(SEED),0)

# The crash test for 240 rounds, 40 in each setting. SEED=N gives other trees and other kills.
soak-crash:
	@tools/scripts/install-tools.sh test
	CRASH_ROUNDS=40 CRASH_SEED=$(or $(SEED),0) cargo test --workspace --features rdma --locked --test e2e -- datasets::crash trees::any_member

# In a QEMU guest with Soft-RoCE. For some cases only, without touching the docs: make bench-rdma CASES="20ms-1%"
bench-rdma:
	@tools/scripts/install-tools.sh bench-rdma
	cargo build --release --features rdma --locked
	python3 -B -m tools.bench.rdma $(CASES)
