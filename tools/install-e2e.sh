#!/usr/bin/env bash
# Installs the programs that `make e2e` and `make lint` need: Debian's with apt, if any is missing,
# and conda-forge's into .tools/bin. It needs root for the first, and micromamba for the second.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin

missing=()
for pair in make:make gcc:gcc nft:nftables iptables:iptables ip:iproute2 conntrack:conntrack jq:jq curl:curl openssl:openssl \
	git:git chromium:chromium containerd:containerd runc:runc; do
	command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done
dpkg -s busybox-static >/dev/null 2>&1 || missing+=(busybox-static)
if ((${#missing[@]})); then
	# The tests start containerd in namespaces of their own; its package must not start one on this machine.
	if [ ! -e /usr/sbin/policy-rc.d ]; then
		trap 'rm /usr/sbin/policy-rc.d' EXIT
		printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
		chmod +x /usr/sbin/policy-rc.d
	fi
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends libc6-dev fonts-dejavu-core "${missing[@]}" >/dev/null
fi

if ! command -v micromamba >/dev/null; then
	echo 'micromamba is not on PATH: install it, and run this again' >&2
	exit 2
fi
micromamba create -y -q -p "$PWD/.tools/conda" --override-channels -c conda-forge \
	nomad=1.11 opentofu=1.11 etcd=3.4 kubernetes-{server,node,client}=1.34 kubernetes-helm=4 golangci-lint=2.12
micromamba create -y -q -p "$PWD/.tools/moto" --override-channels -c conda-forge moto=5 flask flask-cors
mkdir -p .tools/bin
ln -sf ../moto/bin/moto_server .tools/bin/
for program in nomad tofu etcd kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubectl helm golangci-lint; do
	ln -sf "../conda/bin/$program" .tools/bin/
done
