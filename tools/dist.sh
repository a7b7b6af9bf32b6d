#!/usr/bin/env bash
# Builds a release's archives, Debian packages and checksums. Run it as `make dist`, which sets the
# compiler's flags, PLATFORMS and DIST. The same commit, Go, gzip and dpkg give the same bytes.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
export LC_ALL=C GOWORK=off GOAMD64=v1 GOARM64=v8.0
unset GZIP TAR_OPTIONS

fail() {
	printf '%s\n\t%s\n' "$1" "$2" >&2
	exit 2
}

# Puts the files of a platform's archive in a directory.
gather() {
	local dir=$1 platform=$2 programs=(./cmd/plumbline)
	local -x GOOS=${platform%/*} GOARCH=${platform#*/}
	[ "$GOOS" != linux ] || programs+=(./cmd/plumbline-cni)
	mkdir -p "$dir/deploy"
	"${GO:-go}" build -buildvcs=false -ldflags "$ldflags" -o "$dir/" "${programs[@]}"
	tools/licenses.sh "${programs[@]}" >"$dir/THIRD-PARTY-LICENSES"
	cp -R LICENSE README.md docs examples "$dir/"
	cp -R deploy/helm deploy/nomad "$dir/deploy/"
	find "$dir" -name '*.go' -delete
	# The chart's default image is the one that this release's `render kubernetes` names.
	sed -i -E "s/^(version|appVersion): .*/\1: $version/" "$dir/deploy/helm/plumbline/Chart.yaml"
	chmod -R u=rwX,go=rX,a-s "$dir"
}

archive() {
	local dir=$1 out=$2
	tar --create --format=gnu --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
		--directory="${dir%/*}" "${dir##*/}" | gzip -n >"$out"
}

# Packs the files of an archive. The package has no scripts, so installing it runs nothing.
debian() {
	local dir=$1 arch=$2 out=$3 root=$work/debian-$2
	local doc=$root/usr/share/doc/plumbline share=$root/usr/share/plumbline systemd=$root/usr/lib/systemd
	mkdir -p "$root/DEBIAN" "$root/usr/bin" "$doc" "$share" "$systemd/system" "$systemd/system-preset"
	cp "$dir/plumbline" "$dir/plumbline-cni" "$root/usr/bin/"
	cp -R "$dir/README.md" "$dir/docs" "$dir/examples" "$doc/"
	# Slim images drop all of /usr/share/doc but the files of this name.
	cat "$dir/LICENSE" "$dir/THIRD-PARTY-LICENSES" >"$doc/copyright"
	ln -s copyright "$doc/LICENSE"
	cp -R "$dir/deploy" "$share/"
	sed -i 's|/usr/local/bin/|/usr/bin/|' "$share/deploy/nomad/plumbline-agent.service"
	mv "$share/deploy/nomad/plumbline-agent.service" "$systemd/system/"
	# On an image's first boot, systemd enables every unit that no preset speaks of.
	echo 'disable plumbline-agent.service' >"$systemd/system-preset/50-plumbline.preset"

	(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
	# With "~", a pre-release sorts before its release. The size is not du's, which varies with the file system.
	cat >"$root/DEBIAN/control" <<-CONTROL
		Package: plumbline
		Version: ${version/-/\~}
		Architecture: $arch
		Maintainer: The Plumbline authors
		Installed-Size: $(find "$root/usr" -type f -printf '%s\n' | awk '{ kib += int(($1 + 1023) / 1024) } END { print kib }')
		Recommends: ca-certificates
		Section: net
		Priority: optional
		Description: pod networking for Kubernetes and Nomad that can be checked first
		 Plumbline predicts a cluster's flows, applies its network as a CNI plugin and
		 an agent, and proves it in namespaces. Installing it starts nothing and
		 changes no network setting.
	CONTROL
	chmod -R a-s "$root"
	find "$root" -exec touch --no-dereference --date="@$SOURCE_DATE_EPOCH" {} +
	dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$out" >/dev/null
}

version=$(tools/stamp.sh version)
ldflags=$(tools/stamp.sh ldflags)
mapfile -t platforms < <(tr -s ', ' '\n' <<<"${PLATFORMS?run make dist}" | grep . | sort -u)
((${#platforms[@]})) || fail 'PLATFORMS is empty' 'name some, such as linux/amd64, or leave it out for all'
for platform in "${platforms[@]}"; do
	case $platform in
	linux/amd64 | linux/arm64) command -v dpkg-deb >/dev/null || fail "the package for $platform needs dpkg-deb" 'install dpkg' ;;
	darwin/amd64 | darwin/arm64) ;;
	*) fail "PLATFORMS has \"$platform\", for which there is no release" 'choose from linux/amd64, linux/arm64, darwin/amd64 and darwin/arm64' ;;
	esac
done
[[ $(tar --version) == *GNU* ]] || fail "a release needs GNU's tar, sed, find and coreutils" 'make it on Linux'
[ -n "${DIST:-}" ] || fail 'DIST is empty' 'name a directory for the files, or leave it out for dist'

# Files bear the commit's time. So do those that git archive gives, which come without the commit.
if [ -e .git ]; then
	: "${SOURCE_DATE_EPOCH:=$(git log -1 --no-show-signature --format=%ct)}"
fi
: "${SOURCE_DATE_EPOCH:=$(stat -c %Y go.mod)}"
[[ $SOURCE_DATE_EPOCH =~ ^[0-9]+$ ]] || fail "SOURCE_DATE_EPOCH \"$SOURCE_DATE_EPOCH\" is not a time" "give seconds since 1970, or leave it out for the commit's"
export SOURCE_DATE_EPOCH

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/out" "$DIST"
for platform in "${platforms[@]}"; do
	echo "building $version for $platform" >&2
	name=plumbline_${version}_${platform/\//_}
	gather "$work/$name" "$platform"
	archive "$work/$name" "$work/out/$name.tar.gz"
	if [[ $platform == linux/* ]]; then
		debian "$work/$name" "${platform#*/}" "$work/out/plumbline_${version}_${platform#*/}.deb"
	fi
done
(cd "$work/out" && sha256sum plumbline_* >SHA256SUMS)
mv "$work"/out/* "$DIST/"
cat "$DIST/SHA256SUMS"
