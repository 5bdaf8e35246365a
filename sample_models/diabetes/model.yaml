format: 1
features: [age, sex, bmi, bp, s1, s2, s3, s4, s5, s6]
outputs: [progression]
groups:
  serum: [s1, s2, s3, s4, s5, s6]
scaler:
  mean: [48.681, 1.4802, 26.295, 94.701, 189.18, 115.91, 49.589, 4.0991, 4.633, 91.686]
  scale: [13.282, 0.49961, 4.4242, 13.516, 34.614, 31.004, 13.239, 1.2999, 0.51786, 11.253]
output_scaler:
  mean: [151.45]
  scale: [76.97]
arrays: model.npz
layers:
- {name: hidden1, weights: W0, bias: b0, activation: relu}
- {name: hidden2, weights: W1, bias: b1, activation: relu}
- {name: output, weights: W2, bias: b2, activation: identity}
