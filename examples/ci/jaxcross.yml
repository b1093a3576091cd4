# Copy to .github/workflows/, with models.py and baseline.toml at the top of your repository.
# requirements.txt pins jaxcross and your models' libraries, so that every shard has the same ones.
name: jaxcross

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11", cache: pip }
      - run: pip install -r requirements.txt
      - name: Check this shard
        run: >-
          jaxcross --harness_file=models.py --converters=onnx,litert --nowrite_markdown
          --shard=${{ matrix.shard }}/2 --output_dir=parts/${{ matrix.shard }}
      - uses: actions/upload-artifact@v4
        with:
          name: part-${{ matrix.shard }}
          path: parts

  gate:
    needs: check
    # A job that is skipped counts as passed, so this one also runs when a shard has failed.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11", cache: pip }
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with: { pattern: part-*, path: parts, merge-multiple: true }
      - name: Merge the shards and hold them to the baseline
        run: >-
          jaxcross report parts/* --baseline=baseline.toml --remove_parts
          --junit_xml=jaxcross-report/junit.xml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: jaxcross-report
          path: jaxcross-report
