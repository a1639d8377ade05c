# For a version's tag, builds and tries the packages, and attaches them to a draft release.
# It publishes to no registry.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  packages:
    strategy:
      matrix:
        # The binary needs a glibc as new as its builder's, so these are old.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: "20"
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - run: packaging/build
        env:
          NPM_CPUS: x64 arm64
      - name: Check that the tag is the crate's version
        run: test "$(target/release/seamgate --version)" = "seamgate ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/packages/seamgate-*

  draft:
    needs: packages
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum seamgate-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --repo "$GITHUB_REPOSITORY" --notes "" seamgate-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
