name: Release checks

on:
  pull_request:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # The API is compared with that of an earlier commit.
          fetch-depth: 0
      - name: Install the newest Rust
        run: |
          rustup toolchain install stable --profile minimal --component clippy
          rustup default stable
          echo "RUST=$(rustc --version | cut -d ' ' -f 2)" >> "$GITHUB_ENV"
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/bin/cargo-deny
            ~/.cargo/bin/cargo-semver-checks
          # cargo-semver-checks reads a format that changes with Rust.
          key: ${{ runner.os }}-release-tools-${{ env.RUST }}
      - if: github.event_name == 'pull_request'
        run: scripts/release-checks semver licences
      - if: github.event_name != 'pull_request'
        run: scripts/release-checks
