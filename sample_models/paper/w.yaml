# The worked example of S. Oh, PeerJ Computer Science 11:e2802, 2025.
layers:
  - name: hidden
    weights: [[0.1, 0.2], [0.2, -0.1], [0.4, 0.3], [-0.3, 0.4]]
    activation: relu
  - name: output
    weights: [[0.3], [0.5]]
    activation: relu
