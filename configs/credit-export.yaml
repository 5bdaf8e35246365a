# Does the exported file compute what the training code did?
weights: ../sample_models/credit/model.yaml
input: ../sample_models/credit/holdout.csv
checks:
  - predictions: {file: ../sample_models/credit/expected.csv, tolerance: 1e-5}
  - completeness: {name: contributions add up, explain: {command: contrib, target: all}}
