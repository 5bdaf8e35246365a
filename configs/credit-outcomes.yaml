# Outcomes by group, which a proxy cannot hide: nexplain check configs/credit-outcomes.yaml --weights CANDIDATE
weights: ../sample_models/credit/model.yaml
input: ../sample_models/credit/holdout.csv
checks:
  - outcome_gap: {by: sex, class: accept, max_difference: 0.09}
