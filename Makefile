GO            ?= go
GOLANGCI_LINT ?= golangci-lint

export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin:/sbin

# Every target builds as a release does, so that all share one build cache: static, to run
# on any node image, and with no path of the building machine.
export CGO_ENABLED := 0
export GOFLAGS := $(shell $(GO) env GOFLAGS) -trimpath

# VERSION, when given, replaces the one in internal/version.
LDFLAGS := -s -w $(if $(VERSION),-X github.com/plumbline-cni/plumbline/internal/version.version=$(VERSION))

.PHONY: build demo test e2e bench race lint clean

build:
	$(GO) build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/plumbline ./cmd/plumbline-cni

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

# Needs iptables, for the reference plugins. For a quick run: BENCHFLAGS='-pods 10 -crowd 50'.
bench:
	$(GO) test ./bench -run '^$$' -bench . -benchtime 1x -timeout 30m $(BENCHFLAGS)
	$(GO) test -p 1 $(addprefix ./,$(wildcard bench/*/)) -run '^$$' -bench . -benchtime 1x -timeout 30m

# Builds every library a second time, and needs a C compiler.
race:
	CGO_ENABLED=1 $(GO) test -race $(TESTFLAGS) ./internal/...

lint:
	$(GO) vet -tags e2e ./...
	$(GOLANGCI_LINT) run

clean:
	rm -rf bin .tools
