name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # The scripts install Debian's packages, and the tests make namespaces.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - uses: actions/cache@v4
        with:
          path: ~/.cache/muster
          key: guest-${{ hashFiles('tests/guest/**', 'tests/src/programs/**') }}
      - uses: actions/cache@v4
        with:
          path: ~/.cache/muster-ci/target
          key: target-${{ hashFiles('Cargo.lock') }}
      - run: .ci/run
