# The operator's image. None is published: name one that your cluster can get.
IMG ?= dlock:dev
# Other tools export an ARCH too, so only these two count from the environment.
ARCH := $(or $(filter amd64 arm64,$(ARCH)),$(shell go env GOARCH))
DIST := dist
# Flags for go test, or for the program that a target runs.
ARGS :=
KUBECTL ?= $(or $(shell command -v kubectl),bin/kubectl)
# Ready-built programs come from conda-forge. With MICROMAMBA= they are built with Go.
MICROMAMBA ?= $(shell command -v micromamba)

# All but the race detector's builds are made one way, so that they share Go's cache.
STATIC := CGO_ENABLED=0 GOFLAGS='$(strip $(filter-out -trimpath,$(shell go env GOFLAGS)) -trimpath)'
BUILD := $(STATIC) go build
# Tests mostly wait, so many run at once; but leases are short, so no more than two cores can serve.
GO_TEST := go test -race -vet=off -count=1 -p=1 -timeout=15m
SIMULATE := $(STATIC) go test -vet=off -count=1 -timeout=0 ./test/sim -run TestSchedules

# These packages start a kubelet, which takes root on Linux.
NODE_TESTS := ./test/node ./test/install
CAN_RUN_NODE := $(filter Linux-0,$(shell uname)-$(shell id -u))

SHELL := bash -o pipefail
.DELETE_ON_ERROR:

.PHONY: help
help: ## List these targets
	@awk -F ':.*## ' '/^##@/ {print "\n" substr($$0, 5)} /^[a-z-]+:.*## / {printf "  %-14s%s\n", $$1, $$2}' Makefile

##@ Try it

.PHONY: demo playground
demo: bin/demo bin/etcd bin/etcdctl bin/kube-apiserver bin/kubectl ## Watch a lock change hands, on a throwaway API server
	@$(STATIC) bin/demo

playground: bin/demo bin/etcd bin/etcdctl bin/kube-apiserver bin/kubectl ## Run the demo's cluster until Ctrl-C
	@$(STATIC) bin/demo -playground

.PHONY: bin/demo
bin/demo:
	$(BUILD) -ldflags=-w -o $@ ./hack/demo

##@ Install it

.PHONY: build dist manifest docker-build install deploy undeploy run
build: ## Build bin/dlock and bin/kubectl-dlock
	$(BUILD) -o bin/dlock .
	ln -sf dlock bin/kubectl-dlock

dist: manifest bin/image ## Write dist/install.yaml and dist/image.tar for IMG and ARCH, without Docker
	GOOS=linux GOARCH=$(ARCH) $(BUILD) -ldflags='-s -w' -o bin/linux-$(ARCH)/dlock .
	bin/image -name '$(IMG)' -arch $(ARCH) -binary bin/linux-$(ARCH)/dlock -output '$(DIST)/image.tar'

manifest: $(filter bin/kubectl,$(KUBECTL)) ## Write only dist/install.yaml
	@mkdir -p '$(DIST)'
	$(KUBECTL) kustomize config/default | sed 's|image: dlock:dev$$|image: "$(IMG)"|' >'$(DIST)/install.yaml'

docker-build: ## Build IMG for ARCH with Docker
	docker build --platform linux/$(ARCH) --tag '$(IMG)' .

install: $(filter bin/kubectl,$(KUBECTL)) ## Apply only the CRDs to the current cluster
	$(KUBECTL) apply -k config/crd

deploy: manifest ## Apply the whole install, with IMG, to the current cluster
	$(KUBECTL) apply -f '$(DIST)/install.yaml'

undeploy: build ## Remove dlock from the current cluster; ARGS=--force even if locks are held
	bin/dlock uninstall $(ARGS)

run: build install ## Run the operator here, without webhooks, against the current cluster
	$(KUBECTL) apply -f config/manager/namespace.yaml
	bin/dlock operator --namespace=dlock-system --webhook-port=0 --metrics-bind-address=0 \
		--health-probe-bind-address=127.0.0.1:8081 $(ARGS)

##@ Develop it

.PHONY: test test-node lint generate verify bench chaos soak
test: tools ## Run all tests, on real servers, with the race detector
	$(SIMULATE) -schedules=3000
	$(GO_TEST) -parallel=12 $(ARGS) $$(go list ./... | grep -v $(patsubst .%,-e %$$,$(NODE_TESTS)))
ifdef CAN_RUN_NODE
	$(GO_TEST) -parallel=64 $(ARGS) $(NODE_TESTS)
else
	@echo 'LEFT OUT: $(NODE_TESTS) start a kubelet, which takes root on Linux.'
	@echo 'Run `make test-node` as root, or `make test-node KUBECONFIG=FILE IMG=NAME` on a cluster of yours.'
endif

# Only a KUBECONFIG given as an argument counts: the environment's may be production.
test-node: tools ## Run the tests that need a kubelet, here or with KUBECONFIG=FILE IMG=NAME
ifeq ($(origin KUBECONFIG),command line)
	DLOCK_TEST_KUBECONFIG='$(abspath $(KUBECONFIG:~/%=$(HOME)/%))' DLOCK_TEST_IMAGE='$(IMG)' $(GO_TEST) -parallel=64 $(ARGS) $(NODE_TESTS)
else
	$(GO_TEST) -parallel=64 $(ARGS) $(NODE_TESTS)
endif

lint: bin/golangci-lint ## Run go vet and the other linters, and check go.mod
	$(STATIC) bin/golangci-lint run $(ARGS)
	$(STATIC) go vet -C hack/tools ./...
	go mod tidy -diff

generate: bin/controller-gen bin/reference ## Rewrite the deep copies, the CRDs, docs/resources.md and the chart's copies of config/
	hack/generate

verify: bin/controller-gen bin/reference ## Fail if generate would change a file
	hack/generate --check

bench: tools ## Measure speed
	$(STATIC) go run ./test/bench $(ARGS)

chaos: tools ## Check recorded histories while the operator and the stores fail
	$(STATIC) go run ./test/chaos $(ARGS)

soak: ## Run the simulation for a long time
	$(SIMULATE) -schedules=100000 $(ARGS)

include hack/tools.mk
