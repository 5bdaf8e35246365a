format: 1
features: [age, income, debt, late_payments, years_employed, sex, region]
categories:
  sex:
    levels: [female, male]
    drop: female
  region: [north, south, west]
outputs: [reject, accept]
scaler:
  mean: [42, 52000, 15000, 1, 8, 0.5, 0, 0, 0]
  scale: [12, 20000, 10000, 1, 6, 0.5, 1, 1, 1]
arrays: biased.npz
layers:
- {name: hidden1, weights: W0, bias: b0, activation: relu}
- {name: hidden2, weights: W1, bias: b1, activation: relu}
- {name: output, weights: W2, bias: b2, activation: softmax}
