format: 1
features: [district, area, age, floor, heating]
inputs:
  district: [1]
  area: [1]
  others: [5]
categories:
  district:
    levels: [centre, harbour, old town, campus, park, station, mills, airport]
    unseen: {index: 8}
  heating: [gas, electric, heat pump]
fill: {age: 40, floor: 2, heating: gas}
outputs: [rent]
output_scaler:
  mean: [999.48]
  scale: [416.1]
arrays: model.npz
layers:
- {type: embedding, inputs: district, weights: E}
- {name: vector, type: flatten}
- {name: size, type: activation, inputs: area, activation: log}
- name: numbers
  type: concatenate
  inputs: [size, others]
- name: scaled
  type: rescale
  factor: [2.5, 0.04, 0.5, 1, 1, 1]
  offset: [-10.5, -1.6, -1, 0, 0, 0]
- name: joined
  type: concatenate
  inputs: [vector, scaled]
- {name: hidden, weights: W0, bias: b0, activation: relu}
- {name: output, weights: W1, bias: b1, activation: identity}
