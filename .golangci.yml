version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    forbidigo:
      forbid:
        - pattern: ^atomic\.StoreUint(32|64)$
          msg: use sys.Store32 or sys.Store64, which keep their order under the race detector
  exclusions:
    rules:
      - path: internal/sys/
        linters: [forbidigo]
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
