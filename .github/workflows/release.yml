name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - name: Install the tools
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq gcc-aarch64-linux-gnu libc6-dev-arm64-cross
          rustup target add aarch64-unknown-linux-gnu
          pipx install "$(grep ^maturin requirements/test.txt)"
          pipx install uv
      - run: .ci/release
      - uses: actions/upload-artifact@v6
        with:
          name: release
          path: dist
          if-no-files-found: error
