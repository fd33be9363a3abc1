name: Reproduce the paper
on:
  workflow_dispatch:
permissions:
  contents: read
jobs:
  paper:
    runs-on: [self-hosted, gpu]
    timeout-minutes: 720
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: |
          python -m venv .venv
          .venv/bin/pip install --constraint constraints.txt ".[paper]"
      - run: .venv/bin/pga reproduce --profile paper --device cuda --out runs/paper
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # Gemma is gated
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: paper
          path: runs/paper
