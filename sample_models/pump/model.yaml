format: 1
input_shape: [null, 3]
variables: [pressure, flow, temperature]
scaler:
  mean: [4.0, 30.0, 60.0]
  scale: [0.5, 4.0, 3.0]
outputs: [blocked]
arrays: model.npz
layers:
- {name: memory, type: gru, weights: W, recurrent: U, bias: b, returns: last}
- {name: output, weights: W0, bias: b0, activation: sigmoid}
