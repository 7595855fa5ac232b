version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - unconvert
    - usestdlibvars
    - wastedassign
  exclusions:
    presets:
      - std-error-handling
    rules:
      # Layouts keep their C names.
      - path: internal/abi/
        text: ST1003
      # An example that cannot go on stops, as a short program would.
      - path: example.*\.go
        text: exitAfterDefer
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable:
    - gofmt
