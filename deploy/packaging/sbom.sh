#!/usr/bin/env bash
# The release's bill of materials and licence notices, for deploy/release.

# Prints the crates that are linked into PACKAGE for any TARGET. Cargo.lock would list the tests' too.
linked_crates() {
  local targets=("${@:2}")
  cargo tree --locked --quiet --package "$1" "${targets[@]/#/--target=}" --edges normal,no-proc-macro \
    --prefix none --format '{p} |{l}|' |
    jq -Rs '[split("\n")[] | capture("^(?<name>\\S+) v(?<version>\\S+) .*\\|(?<licence>.*)\\|")] | unique'
}

# Prints CycloneDX for VERSION, as built for each TARGET.
print_sbom() {
  local rust roots
  rust=$(rustc --version | cut -d ' ' -f 2)
  roots=$(dpkg-query --show --showformat='${Version}' ca-certificates)
  {
    linked_crates muster-operator "${@:2}"
    linked_crates muster-nodeup "${@:2}"
  } | jq -s --arg version "$1" --arg rust "$rust" --arg roots "$roots" '
    def purl: "pkg:cargo/\(.name)@\(.version | @uri)";
    def component(type; ref): {type: type, "bom-ref": ref, name, licenses: [{expression: (.licence | gsub(" ?/ ?"; " OR "))}]}
      + (if .version then {version} else {} end);
    def program(name; others): (.[] | select(.name == name) | purl) as $ref | {$ref, dependsOn: (map(purl) - [$ref] + others)};
    (add | unique) as $crates
    | {
        bomFormat: "CycloneDX",
        specVersion: "1.5",
        version: 1,
        metadata: {component: {type: "application", "bom-ref": "muster", name: "muster", $version}},
        components: [
          ($crates[] | component("library"; purl) + {purl: purl}),
          ({name: "rust-std", version: $rust, licence: "MIT OR Apache-2.0"}, {name: "musl", licence: "MIT"} | component("library"; .name)),
          ({name: "ca-certificates", version: $roots, licence: "MPL-2.0"} | component("data"; .name))
        ],
        dependencies: [
          (.[0] | program("muster-operator"; ["rust-std", "musl", "ca-certificates"])),
          (.[1] | program("muster-nodeup"; ["rust-std", "musl"]))
        ]
      }
    | .dependencies += [{ref: "muster", dependsOn: [.dependencies[].ref]}]'
}

# Prints the licence files of the crates that SBOM lists, as built for each TARGET.
print_notices() {
  local targets=("${@:2}") folder title
  cargo metadata --locked --quiet --format-version 1 "${targets[@]/#/--filter-platform=}" |
    jq -r --slurpfile sbom "$1" '
      .packages[] | select(.source and ([.name, .version] | IN($sbom[0].components[] | [.name, .version])))
      | [(.manifest_path | rtrimstr("/Cargo.toml")), "\(.name) \(.version): \(.license)"] | @tsv' |
    while IFS=$'\t' read -r folder title; do
      printf '\n==== %s\n\n' "$title"
      find "$folder" -maxdepth 2 -type f -regextype posix-extended -iregex '.*/(licen[cs]e|copying|copyright|notice)[^/]*' \
        ! -name '*.rs' -print0 | LC_ALL=C sort -z | xargs -0 --no-run-if-empty awk 1
    done
}
