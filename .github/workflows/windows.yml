# This workflow has never run. Its commands have, under Wine: see docs/windows.md.
name: Windows

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: windows-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash # which, unlike PowerShell, stops at the first command that fails

jobs:
  test:
    runs-on: windows-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: python -m pip install -c constraints.txt -e ".[torch,dev]"
      - name: Run the portable part of the suite
        run: python -m pytest -q -rs -n 4 --dist loadfile

  exe:
    runs-on: windows-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: python -m pip install -c constraints.txt -e . -r tools/exe/requirements.txt
      - name: Build
        run: python tools/exe/build.py
      - name: Make a Python with torch, and the stand-in driver
        run: |
          python -m venv build/torch
          build/torch/Scripts/python.exe -m pip install -c constraints.txt torch transformers
          python tools/exe/standins.py build/standins
      - name: Check
        run: python tools/exe/check.py --torch build/torch/Scripts/python.exe --standins build/standins
      - uses: actions/upload-artifact@v4
        with:
          name: gpuplan-windows
          path: dist/*.zip
          if-no-files-found: error
