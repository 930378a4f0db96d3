version: "2"

run:
  tests: true

linters:
  default: standard
  enable:
    - bodyclose # a response that is never closed
    - copyloopvar
    - durationcheck # a duration times a duration
    - errorlint # == or %v where errors are wrapped
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errorlint:
      errorf: false # %v hides a cause on purpose
    nolintlint:
      require-explanation: true
      require-specific: true

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
