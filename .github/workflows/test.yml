name: test

on:
  push:
    branches: [main]
  pull_request:

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - run: git config --global core.symlinks true
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - if: runner.os != 'Windows'
        run: make test
      - if: runner.os == 'Windows'
        uses: pyvista/setup-headless-display-action@v4 # for OpenGL
      - if: runner.os == 'Windows'
        run: |
          pip install ".[test]"
          pytest
