# Copy this file to .github/workflows/contracts.yml. docs/guides/contracts-as-code.md lists what it needs.
name: Contracts

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
    paths: ["contracts/**"]
  push:
    branches: [main]
    paths: ["contracts/**"]

permissions:
  contents: read

concurrency:
  group: contracts-${{ github.ref }}

env:
  LAKEPACT_URL: ${{ vars.LAKEPACT_URL }}
  LAKEPACT_REQUIREMENT: ${{ vars.LAKEPACT_REQUIREMENT }}

jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install
        run: pipx install "$LAKEPACT_REQUIREMENT"
      - name: Lint
        run: lakepact lint contracts --format github
      - name: Plan
        # A pull request from a fork gets no secrets, so it is only linted.
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          LAKEPACT_CREDENTIAL: ${{ secrets.LAKEPACT_CREDENTIAL }}
          ALERTS_URL: ${{ secrets.ALERTS_URL }}
          INTENDED: ${{ contains(github.event.pull_request.labels.*.name, 'breaking-change') }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
          GH_TOKEN: ${{ github.token }}
        run: |
          options=(--prune --format markdown)
          if [ "$INTENDED" = true ]; then options+=(--allow-breaking); fi
          status=0
          lakepact plan contracts "${options[@]}" > plan.md || status=$?
          if [ -s plan.md ]; then
            gh pr comment "$PULL_REQUEST" --body-file plan.md --edit-last --create-if-none
          fi
          exit "$status"

  apply:
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install
        run: pipx install "$LAKEPACT_REQUIREMENT"
      - name: Apply
        env:
          LAKEPACT_CREDENTIAL: ${{ secrets.LAKEPACT_CREDENTIAL }}
          ALERTS_URL: ${{ secrets.ALERTS_URL }}
        run: lakepact apply contracts --prune
