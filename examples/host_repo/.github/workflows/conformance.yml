name: conformance
on: [push, pull_request]
permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - uses: actions/cache@v6
        with:
          path: .pytest_cache/d/attn-conformance
          key: attn-${{ github.sha }}
          restore-keys: attn-
      - run: pip install -r requirements-test.txt
      - run: pytest -n auto --attn-report=report.md --attn-report=report.html
      - if: always()
        run: cat report.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: conformance
          path: report.html

  gpu:
    if: github.event_name == 'push'
    runs-on: [self-hosted, linux]  # Add the label of your GPU runners.
    steps:
      - uses: actions/checkout@v7
      - run: python3 -m venv .venv && .venv/bin/pip install -r requirements-test.txt "jax[cuda13]"
      - run: .venv/bin/pytest -n 4 --attn-require=device
