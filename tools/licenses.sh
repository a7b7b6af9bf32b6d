#!/usr/bin/env bash
# Prints the licences and notices of all that is linked into the named packages, for GOOS and GOARCH.
set -euo pipefail
cd "$(dirname "$0")/.."
export LC_ALL=C
shopt -s nullglob nocaseglob

# Prints the paths of a directory's licences and notices.
texts_in() {
	local file
	for file in "$1"/{licen[c]e,licen[s]e,copyin[g],notic[e],patent[s]}*; do
		[[ ! -f $file || $file == *.go ]] || echo "$file"
	done
}

# Prints a library's section, given its name, its root and the directories of its linked packages.
# Code that a library took from elsewhere has a licence of its own, somewhere between the two.
section() {
	local name=$1 root=$2 dir file
	shift 2
	if [ -z "$(texts_in "$root")" ]; then
		printf '%s has no licence file in %s\n\tit cannot be released without one\n' "$name" "$root" >&2
		exit 2
	fi
	for dir in "$root" "$@"; do
		while [[ $dir == "$root"* ]]; do
			texts_in "$dir"
			dir=${dir%/*}
		done
	done | sort -u | while read -r file; do
		printf '\n======== %s: %s\n\n' "$name" "${file#"$root"/}"
		cat "$file"
	done
}

linked=$("${GO:-go}" list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}}	{{.Dir}}	{{$.Dir}}{{end}}{{end}}' "$@")

cat <<'TEXT'
Plumbline's programs contain the Go standard library and the Go modules named below, unchanged.
Each is under the terms that follow its name. The source code of each module, those under the
Mozilla Public License among them, is fetched by: go mod download -json MODULE@VERSION
TEXT
section "$("${GO:-go}" env GOVERSION)" "$("${GO:-go}" env GOROOT)"
cut -f1,2 <<<"$linked" | sort -u | while IFS=$'\t' read -r module root; do
	mapfile -t dirs < <(awk -F'\t' -v module="$module" '$1 == module { print $3 }' <<<"$linked")
	section "$module" "$root" "${dirs[@]}"
done
