name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # .ci/install needs Debian and root. This image also has Python, git and a C compiler.
    container:
      image: python:3.11.16-bookworm
      options: --init --shm-size=1g
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the migration tests run earlier releases from the history
          persist-credentials: false
      - name: Give the checkout to root, since git refuses another user's repository
        run: chown -R root:root .
      # Debian's Go is too old for OpenFGA, and its Node.js for oidc-provider.
      - uses: actions/setup-go@v6
        with:
          go-version: stable
          cache: false
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: .ci/run
