format: 1
features: [alcohol, malic_acid, ash, alcalinity_of_ash, magnesium, total_phenols, flavanoids, nonflavanoid_phenols,
  proanthocyanins, color_intensity, hue, od280_od315, proline]
outputs: [class_0, class_1, class_2]
scaler:
  mean: [13.001, 2.3363, 2.3665, 19.495, 99.742, 2.2951, 2.0293, 0.36185, 1.5909, 5.0581, 0.95745, 2.6117, 746.89]
  scale: [0.80954, 1.114, 0.27357, 3.3302, 14.242, 0.62409, 0.99605, 0.1241, 0.57075, 2.3118, 0.22793, 0.70799,
    314.02]
arrays: model.npz
layers:
- {name: hidden1, weights: W0, bias: b0, activation: relu}
- {name: hidden2, weights: W1, bias: b1, activation: relu}
- {name: output, weights: W2, bias: b2, activation: softmax}
