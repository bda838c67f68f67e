CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
FLEETPOST := $(TARGET)/debug/fleetpost
SANDBOX ?= .sandbox

# The end-to-end tests mostly wait, so more of them can run than there are cores.
export RUST_TEST_THREADS ?= 8

.PHONY: help build demo demo-stop test lint crds agent-manifests release chaos bench bench-scale

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build target/debug/fleetpost
	$(CARGO) build --workspace --locked

demo: build ## Start a hub and two members, and place an example on them
	@examples/demo/run.sh "$(FLEETPOST)" "$(SANDBOX)"

demo-stop: ## Stop the demo's clusters
	@"$(FLEETPOST)" sandbox down --dir "$(SANDBOX)"

test: ## Run the unit and end-to-end tests; ARGS=name picks some
	$(CARGO) test --workspace --locked --no-fail-fast -- $(ARGS)
	@{ command -v chromium || command -v chromium-browser; } >/dev/null || echo "SKIPPED the browser test: chromium is not on PATH"
	@{ command -v lua5.1 || command -v luajit; } >/dev/null || echo "SKIPPED the GitOps test: lua5.1 is not on PATH"

SEEDS ?= 1 2 3 4
FAULTS ?= 50
chaos: ## Inject FAULTS faults into a fresh fleet for each of SEEDS, and check that nothing was lost
	CHAOS_SEEDS="$(SEEDS)" CHAOS_FAULTS="$(FAULTS)" \
	  $(CARGO) test --workspace --locked --test e2e -- chaos::long --ignored --nocapture

lint: ## Check formatting, and run clippy with warnings denied
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings

crds: build ## Write config/crd from the Rust types
	rm -rf config/crd
	"$(FLEETPOST)" crds --dir config/crd

agent-manifests: ## Render the agent's chart for `fleetpost join`; needs helm
	{ echo '# Generated from config/charts/fleetpost-agent by `make agent-manifests`. Do not edit.'; \
	  helm template --namespace fleet-system config/charts/fleetpost-agent; } >crates/cli/src/membership/agent.yaml

release: ## Build target/release/fleetpost
	$(CARGO) build --workspace --locked --release

bench: release ## Measure on three real members; ARGS=--help lists the options
	"$(TARGET)/release/fleetpost-bench" members $(ARGS)

bench-scale: release ## Measure a real hub with 1,000 simulated members; ARGS=--help lists the options
	"$(TARGET)/release/fleetpost-bench" scale $(ARGS)
