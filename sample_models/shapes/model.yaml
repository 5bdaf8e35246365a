format: 1
input_shape: [3, 32, 32]
image: {size: 32, mean: 0.25, scale: 0.25, patch: 4}
outputs: [cross, ring, triangle]
representation: pooled
arrays: model.npz
layers:
- {name: maps, type: conv, weights: K, bias: c, stride: 2, padding: 5, activation: relu}
- {name: pooled, type: global_average_pool}
- {name: output, weights: W, bias: b, activation: softmax}
