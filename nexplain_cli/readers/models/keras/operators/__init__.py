"""Operations on tensors: keras.ops, and the TensorFlow functions of Keras 2."""
