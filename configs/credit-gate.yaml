# A gate for a retrained model: nexplain check configs/credit-gate.yaml --weights CANDIDATE
weights: ../sample_models/credit/model.yaml
input: ../sample_models/credit/holdout.csv
explain: {command: feature-importance, target: accept, versus: reject, baseline: mean}
checks:
  - completeness: {tolerance: 1e-6}
  - max_share: {feature: sex, share: 0.06}
  - top_features: {include: [income, debt], within: 3}
  - swap: {feature: sex, max_changed: 0.10}
  - monotonic: {feature: debt, target: accept, direction: decreasing, tolerance: 0.01}
  - drift: {against: ../sample_models/credit/approved.json, max_share_change: 0.07}
