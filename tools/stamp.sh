#!/usr/bin/env bash
# Prints what a build is stamped with: the `version`, or the `ldflags` that stamp it and the commit.
# VERSION, when given, replaces the one in internal/version.
set -euo pipefail
cd "$(dirname "$0")/.."
export LC_ALL=C

version=${VERSION:-$(sed -n 's/^const source = "\(.*\)"$/\1/p' internal/version/version.go)}

# What Nomad's fingerprint, Helm, dpkg and an image's tag all accept.
number='(0|[1-9][0-9]{0,8})'
word="($number|[A-Za-z][A-Za-z0-9]*)"
if ! [[ $version =~ ^v?$number\.$number\.$number(-$word(\.$word)*)?$ ]]; then
	printf 'VERSION "%s" is not a version\n\twrite one like 1.2.3 or 1.2.3-rc.1\n' "$version" >&2
	exit 2
fi
version=${version#v}

case ${1:-} in
version) echo "$version" ;;
ldflags)
	package=github.com/plumbline-cni/plumbline/internal/version
	flags="-s -w -X $package.version=$version"
	# Without the first test, a copy of the source inside another repository would claim that one's commit.
	if [ -e .git ] && commit=$(git rev-parse --quiet --verify HEAD); then
		flags+=" -X $package.commit=$commit"
		[ -z "$(git status --porcelain)" ] || flags+=" -X $package.modified=true"
	fi
	echo "$flags"
	;;
*)
	echo "usage: $0 version|ldflags" >&2
	exit 2
	;;
esac
