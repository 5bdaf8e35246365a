format: 1
tokenizer: tokenizer.json
inputs:
  ids: [32]
  mask: [32]
outputs: [negative, positive]
representation: pooled
arrays: model.npz
layers:
- {name: words, type: embedding, inputs: ids, weights: words}
- {name: placed, type: rescale, offset: positions}
- name: attention
  type: attention
  inputs: [placed, mask]
  given: [mask]
  heads: 2
  query: query
  key: key
  value: value
  output: output
- name: mixed
  type: add
  inputs: [placed, attention]
- {name: hidden, weights: W0, bias: b0, activation: relu}
- name: real
  type: reshape
  inputs: mask
  shape: [32, 1]
- name: kept
  type: multiply
  inputs: [hidden, real]
- name: pooled
  type: sum
  axes: [0]
- {name: classes, weights: W1, bias: b1, activation: softmax}
