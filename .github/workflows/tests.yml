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
    name: ${{ matrix.env }} on Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
        env: [numpy, torch, jax, tensorflow]
        include:
          - { python: "3.11", env: all }
          - { python: "3.11", env: lint }
          - { python: "3.11", env: type }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install tox
      - run: tox -e ${{ matrix.env }}

  example:
    name: a user's project
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install tox
      - run: tox
        working-directory: examples/user_project
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: conformance-report
          path: examples/user_project/reports/
