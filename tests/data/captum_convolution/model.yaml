input_shape: [1, 8, 8]
arrays: weights.npz
layers:
  - {type: conv, weights: 0.weight, bias: 0.bias, padding: 1}
  - {type: batch_norm, mean: 1.running_mean, variance: 1.running_var, gain: 1.weight, bias: 1.bias, activation: relu}
  - {type: max_pool, size: 2}
  - {type: conv_transpose, weights: 4.weight, bias: 4.bias, stride: 2, groups: 2, activation: gelu}
  - {type: average_pool, size: 3}
  - {type: flatten}
  - {type: layer_norm, gain: 8.weight, bias: 8.bias}
  - {weights: 9.weight, bias: 9.bias, layout: out-in, activation: softmax}
