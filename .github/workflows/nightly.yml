# A campaign in shards. Each night has a new seed, and starts from the corpus of the night before.
name: Nightly campaign

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      time:
        description: How long each shard runs, up to 5h
        default: 1h

permissions:
  contents: read

concurrency:
  group: nightly

jobs:
  shard:
    runs-on: ubuntu-24.04
    timeout-minutes: 345
    container: debian:12
    strategy:
      fail-fast: false
      matrix:
        shard: [0, 1, 2, 3]
    env:
      SHARD: ${{ matrix.shard }}
      TIME: ${{ inputs.time || '1h' }}
      CORPUS_KEY: corpus-${{ matrix.shard }}-${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - name: Install what the actions need
        run: |
          apt-get update
          apt-get install -y --no-install-recommends ca-certificates git zstd
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/cache/restore@v4
        with:
          path: campaign/corpus
          key: ${{ env.CORPUS_KEY }}
          restore-keys: corpus-${{ matrix.shard }}-
      - name: Run the shard
        env:
          SHARDS: ${{ strategy.job-total }}
        run: ci/nightly shard campaign "$SHARD/$SHARDS" "$GITHUB_RUN_ID" "$TIME"
      # A night with a finding fails, and keeps its corpus all the same.
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@v4
        with:
          path: campaign/corpus
          key: ${{ env.CORPUS_KEY }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: campaign
          retention-days: 90
          overwrite: true

  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container: debian:12
    steps:
      - name: Install what the actions need
        run: |
          apt-get update
          apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - name: Merge the shards
        run: ci/nightly report report.html shards/*
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: report.html
          retention-days: 90
          overwrite: true
