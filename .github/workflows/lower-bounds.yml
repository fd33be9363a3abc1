name: Lower bounds
on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  oldest:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install every dependency at its lower bound, torch too
        run: |
          python scripts/lower_bounds.py > "$RUNNER_TEMP/lower.txt"
          python -m venv .venv
          .venv/bin/pip install --constraint "$RUNNER_TEMP/lower.txt" --editable ".[dev]"
      # The repository's own checks compare with what today's nbdev exports.
      - run: .venv/bin/pytest -q -n 2 --ignore tests/test_repository.py
      - run: .venv/bin/pytest -q -m slow --ignore tests/test_site.py
