#!/usr/bin/env bash
# The operator's image, for deploy/release: one layer on no base, so it needs no container engine.

# Mozilla's roots alone. This machine's own bundle may hold private ones.
ca_roots=/usr/share/ca-certificates/mozilla

# Stores standard input in LAYOUT as a blob of media TYPE, and prints its descriptor.
store_blob() {
  local blobs=$1/blobs/sha256 type=application/vnd.oci.image.$2 file digest
  file=$(mktemp "$1/blob.XXXX")
  cat >"$file"
  digest=$(sha256 "$file")
  mv "$file" "$blobs/$digest"
  jq -n --arg type "$type" --arg digest "sha256:$digest" --argjson size "$(stat --format=%s "$blobs/$digest")" \
    '{mediaType: $type, $digest, $size}'
}

# Stores the image of one platform in LAYOUT, and prints its descriptor.
store_platform() {
  local layout=$1 version=$2 binaries=$3 arch=$4 root=$1.$4 platform layer config
  install -D "$binaries/$arch/muster-operator" "$root/usr/local/bin/muster-operator"
  install -D -m 644 -t "$root/usr/share/doc/muster" "$binaries/$arch"/{LICENSE,NOTICES}
  mkdir -p "$root/etc/ssl/certs"
  (LC_ALL=C && awk 1 "$ca_roots"/*.crt) >"$root/etc/ssl/certs/ca-certificates.crt"
  archive "$root" etc usr >"$root.tar"

  platform=$(jq -n --arg architecture "$arch" '{$architecture, os: "linux"}')
  layer=$(gzip -n <"$root.tar" | store_blob "$layout" layer.v1.tar+gzip)
  config=$(jq -c --arg version "$version" --arg layer "sha256:$(sha256 "$root.tar")" '. + {
      config: {
        User: "65532:65532",
        Env: ["PATH=/usr/local/bin"],
        Entrypoint: ["/usr/local/bin/muster-operator"],
        Labels: {
          "org.opencontainers.image.title": "muster-operator",
          "org.opencontainers.image.version": $version,
          "org.opencontainers.image.licenses": "Apache-2.0"
        }
      },
      rootfs: {type: "layers", diff_ids: [$layer]}
    }' <<<"$platform" | store_blob "$layout" config.v1+json)
  jq -cn --argjson config "$config" --argjson layer "$layer" \
    '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json", $config, layers: [$layer]}' |
    store_blob "$layout" manifest.v1+json | jq --argjson platform "$platform" '. + {$platform}'
}

# Makes LAYOUT an OCI image layout with one image, tagged VERSION, from BINARIES/ARCH of each ARCH.
write_image() {
  local layout=$1 version=$2 binaries=$3 arch
  local index='{schemaVersion: 2, mediaType: "application/vnd.oci.image.index.v1+json", manifests: .}'
  mkdir -p "$layout/blobs/sha256"
  echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
  for arch in "${@:4}"; do store_platform "$layout" "$version" "$binaries" "$arch"; done |
    jq -cs "$index" | store_blob "$layout" index.v1+json |
    jq --arg version "$version" '.annotations["org.opencontainers.image.ref.name"] = $version' |
    jq -cs "$index" >"$layout/index.json"
}
