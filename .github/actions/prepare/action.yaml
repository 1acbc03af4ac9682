name: Prepare
description: Gives the Rust container what the scripts of .ci expect.
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        git config --global --add safe.directory "$GITHUB_WORKSPACE"
        apt-get update -qq
        apt-get install -qq --no-install-recommends python3-venv
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
