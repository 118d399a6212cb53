name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tox:
    name: ${{ matrix.env }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest]
        env: [lint, type, numpy, torch, jax, tensorflow, all, py314-numpy]
        include:
          - { os: windows-latest, env: numpy }
          - { os: macos-latest, env: numpy }
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.14
            3.15
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - run: python -m pip install tox
      - run: tox -e ${{ matrix.env }}

  example:
    name: a user's project
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: python -m pip install tox
      - run: tox
        working-directory: examples/user_project
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: conformance-report
          path: examples/user_project/reports/
