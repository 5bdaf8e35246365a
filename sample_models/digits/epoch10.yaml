format: 1
features: [pixel_0_0, pixel_0_1, pixel_0_2, pixel_0_3, pixel_0_4, pixel_0_5, pixel_0_6, pixel_0_7, pixel_1_0, pixel_1_1,
  pixel_1_2, pixel_1_3, pixel_1_4, pixel_1_5, pixel_1_6, pixel_1_7, pixel_2_0, pixel_2_1, pixel_2_2, pixel_2_3,
  pixel_2_4, pixel_2_5, pixel_2_6, pixel_2_7, pixel_3_0, pixel_3_1, pixel_3_2, pixel_3_3, pixel_3_4, pixel_3_5,
  pixel_3_6, pixel_3_7, pixel_4_0, pixel_4_1, pixel_4_2, pixel_4_3, pixel_4_4, pixel_4_5, pixel_4_6, pixel_4_7,
  pixel_5_0, pixel_5_1, pixel_5_2, pixel_5_3, pixel_5_4, pixel_5_5, pixel_5_6, pixel_5_7, pixel_6_0, pixel_6_1,
  pixel_6_2, pixel_6_3, pixel_6_4, pixel_6_5, pixel_6_6, pixel_6_7, pixel_7_0, pixel_7_1, pixel_7_2, pixel_7_3,
  pixel_7_4, pixel_7_5, pixel_7_6, pixel_7_7]
input_shape: [8, 8]
scaler: {scale: 16}
representation: code
arrays: epoch10.npz
layers:
- {name: encoder, weights: W0, bias: b0, activation: relu}
- {name: code, weights: W1, bias: b1, activation: identity}
- {name: decoder, weights: W2, bias: b2, activation: relu}
- {name: output, weights: W3, bias: b3, activation: identity}
