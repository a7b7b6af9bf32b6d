version: "2"

run:
  build-tags: [e2e]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - intrange
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - nolintlint
    - predeclared
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
    - forbidigo
  settings:
    errcheck:
      # A failed write to the terminal has nowhere to be reported.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^testing\.(T|B|TB|F)\.Skip(f|Now)?$
          msg: a test that cannot run must fail
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Where a failed close loses data, the code checks it without defer.
      - linters: [errcheck]
        source: ^\s*defer .*(Close|RemoveAll|Remove)\(

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/plumbline-cni/plumbline]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
