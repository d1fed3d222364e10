# The tests on real data skip here. `.ci/run` runs those too, on a machine that has the data.
name: ci
on: [push, pull_request]
permissions:
  contents: read
jobs:
  make:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        target: [lint docs, test, long-test, gpu-test gate]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: make ${{ matrix.target }}
