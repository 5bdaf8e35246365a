format: 1
features: [alcohol, malic_acid, ash, alcalinity_of_ash, magnesium, total_phenols, flavanoids, nonflavanoid_phenols,
  proanthocyanins, color_intensity, hue, od280_od315, proline]
outputs: [class_0, class_1, class_2]
scaler:
  mean: [13.054, 2.3554, 2.3697, 19.373, 100.44, 2.3305, 2.0946, 0.35873, 1.6049, 5.1346, 0.96251, 2.6529, 776.59]
  scale: [0.80348, 1.1494, 0.27922, 3.3638, 14.289, 0.62704, 1.0139, 0.12656, 0.56636, 2.2983, 0.21991, 0.71216,
    311.64]
arrays: model.npz
layers:
- {name: hidden1, weights: W0, bias: b0, activation: relu}
- {name: hidden2, weights: W1, bias: b1, activation: relu}
- {name: output, weights: W2, bias: b2, activation: softmax}
