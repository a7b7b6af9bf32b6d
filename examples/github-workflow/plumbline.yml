# Copy this to .github/workflows/, and set CLUSTER to your spec, kOps manifest or other file.
name: plumbline
on:
  pull_request:

env:
  CLUSTER: cluster.yaml

jobs:
  network:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      security-events: write # for code scanning only
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge commit, and the base that is its first parent
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache: false
      - run: go install github.com/plumbline-cni/plumbline/cmd/plumbline@latest

      # Exit 1 is an answer, which the last step gives. Exit 2 stops the job here.
      - name: Write the reports
        run: |
          git show "HEAD^:$CLUSTER" > "$RUNNER_TEMP/old" || cp "$CLUSTER" "$RUNNER_TEMP/old"
          plumbline diff "$RUNNER_TEMP/old" "$CLUSTER" -o markdown >> "$GITHUB_STEP_SUMMARY" || [ $? = 1 ]
          plumbline diff "$RUNNER_TEMP/old" "$CLUSTER" -o html > plumbline.html || [ $? = 1 ]
          plumbline check "$CLUSTER" -o sarif > plumbline.sarif || [ $? = 1 ]
      - uses: actions/upload-artifact@v4
        with:
          name: plumbline
          path: plumbline.html
      # Leave this step out where code scanning is not enabled.
      - uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: plumbline.sarif

      - name: Fail if the change breaks a flow
        run: plumbline diff "$RUNNER_TEMP/old" "$CLUSTER" -o github
