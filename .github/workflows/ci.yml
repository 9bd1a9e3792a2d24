name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: golang:1.26-bookworm # the tests use Debian's programs and kernel
      options: --privileged --init # for network namespaces and eBPF, and to reap orphans
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the tags give the version
      - run: git config --system --add safe.directory '*' # the checkout is not root's
      - run: .ci/run

  image:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: docker build -t softhca .
      - run: docker run --rm softhca
      - run: docker run --rm softhca ibv_devinfo
