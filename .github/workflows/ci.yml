# All that a change must pass, on the Debian that the scripts are written for.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: debian:12
      # Some tests make namespaces, and some wait for orphans to be reaped.
      options: --privileged --init --shm-size 2g
    env:
      CCACHE_DIR: /cache/ccache
      XDG_CACHE_HOME: /cache
    steps:
      - name: Install what the actions need
        run: |
          apt-get update
          apt-get install -y --no-install-recommends bzip2 ca-certificates ccache git zstd
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Trust the checkout, which another user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Keep compiled objects, the guest's kernel and the tools from conda-forge
        uses: actions/cache@v4
        with:
          path: /cache
          key: ci-${{ github.sha }}
          restore-keys: ci-
      - run: bash .ci/run
      - name: Keep the results, findings and coverage
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results
          path: build/artifacts
          overwrite: true
