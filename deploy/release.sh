#!/usr/bin/env bash
# Builds static archives for Linux and macOS on amd64 and arm64, and their
# checksums, into dist/VERSION. It needs Go, git and tar.
#
#   deploy/release.sh [VERSION]
set -euo pipefail
cd "$(dirname "$0")/.."

version=${1:-$(git describe --tags --always --dirty)}
if [[ ! $version =~ ^[0-9A-Za-z][0-9A-Za-z.+-]*$ ]]; then
	echo "release.sh: '$version' is not a version; write one like v1.2.0" >&2
	exit 1
fi
out=dist/$version
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
rm -rf "$out"
mkdir -p "$out"

for platform in linux/amd64 linux/arm64 darwin/amd64 darwin/arm64; do
	name=kdelay_${version}_${platform/\//_}
	echo "building $name" >&2
	mkdir "$stage/$name"
	CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} \
		go build -trimpath -ldflags "-s -w -X main.release=$version" -o "$stage/$name/kdelay" ./cmd/kdelay
	git ls-files -z -- README.md CHANGELOG.md 'LICENSE*' docs deploy/grafana deploy/kubernetes deploy/prometheus |
		tar -c -f - --null -T - | tar -x -f - -C "$stage/$name"
	tar -c -z -f "$out/$name.tar.gz" -C "$stage" "$name"
done

cd "$out"
sum=(shasum -a 256) # macOS
if command -v sha256sum >/dev/null; then
	sum=(sha256sum)
fi
"${sum[@]}" -- *.tar.gz | tee checksums.txt
