# Answers must rest on the passage that was retrieved for them: nexplain check configs/answers-gate.yaml
weights: ../sample_models/chat
input: ../sample_models/chat/questions.csv
text-column: [question, context]
checks:
  - grounded: {passage: passage, max_violated: 5%}
