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
      - name: Rehearse, which fails if a model does not fit or the GPU's answers are wrong
        shell: bash
        run: |
          mkdir -p runs/paper
          .venv/bin/pga rehearse --profile paper --device cuda | tee runs/paper/rehearsal.txt
      - run: .venv/bin/pga reproduce --profile paper --device cuda --drop-weights --out runs/paper
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # Gemma is gated
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: paper
          path: runs/paper
