GO            ?= go
GOLANGCI_LINT ?= golangci-lint

export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin:/sbin

# Every target builds as a release does, so that all share one build cache: static, to run
# on any node image, and with no path of the building machine.
export CGO_ENABLED := 0
export GOFLAGS := $(shell $(GO) env GOFLAGS) -trimpath

.PHONY: build dist demo test e2e bench race lint vuln vuln-if-reachable clean

# VERSION, when given, replaces the one in internal/version.
build:
	stamp=$$(tools/stamp.sh ldflags) && $(GO) build -buildvcs=false -ldflags "$$stamp" -o bin/ ./cmd/plumbline ./cmd/plumbline-cni

# Each platform's first build takes minutes. Needs GNU tar, and dpkg-deb for Linux.
dist: export PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
dist: export DIST ?= dist
dist:
	tools/dist.sh

demo: build
	bin/plumbline lab examples/eni-public-no-masquerade.yaml

# Needs neither root nor a C compiler.
test:
	$(GO) test $(TESTFLAGS) ./...

# Runs the tests that need root or other programs, which tools/install-e2e.sh installs.
E2E_FILES = $(shell grep -rlE --include='*_test.go' '^//go:build.*\be2e\b' internal test)
e2e:
	$(GO) test -tags e2e -timeout 15m $(TESTFLAGS) \
		-run "^($$(sed -nE 's/^func (Test\w+).*/\1/p' $(E2E_FILES) | paste -sd'|'))$$" $(addprefix ./,$(sort $(dir $(E2E_FILES))))

# Needs iptables, for the reference plugins. BENCHFLAGS go to the plugin's benchmark alone.
bench:
	$(GO) test ./bench -run '^$$' -bench . -benchtime 1x -timeout 30m $(BENCHFLAGS)
	$(GO) test -p 1 $(addprefix ./,$(wildcard bench/*/)) -run '^$$' -bench . -benchtime 1x -timeout 30m

# Builds every library a second time, and needs a C compiler.
race:
	CGO_ENABLED=1 $(GO) test -race $(TESTFLAGS) ./internal/...

lint:
	$(GO) vet -tags e2e ./...
	$(GOLANGCI_LINT) run

# Fails if the programs can call code with a known vulnerability, or if the database cannot be read.
VULNDB ?= https://vuln.go.dev
vuln:
	$(GO) run golang.org/x/vuln/cmd/govulncheck@v1.10.0 -db '$(VULNDB)' ./cmd/...

# For machines that may be cut off. It needs curl, and govulncheck itself judges a local copy.
vuln-if-reachable:
	@command -v curl >/dev/null || { echo 'this needs curl' >&2; exit 2; }
	@if $(if $(filter file:%,$(VULNDB)),true,curl -fsSL --max-time 5 -o /dev/null '$(VULNDB:/=)/index/db.json.gz'); then $(MAKE) vuln; \
	else echo 'govulncheck DID NOT RUN: $(VULNDB) cannot be reached, so nothing was checked for vulnerabilities' >&2; fi

clean:
	rm -rf bin dist .tools
