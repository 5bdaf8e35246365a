"""The sizes past which input is refused. docs/limits.md lists them for users."""

YAML_BYTES = 64 << 20
YAML_VALUES = 5_000_000  # counted with every alias written out
YAML_DEPTH = 32
ARRAY_COUNT = 10_000
WEIGHT_COUNT = 600_000_000
ONNX_BYTES = 2 << 30  # of any protobuf message
ONNX_NODES = 100_000
KERAS_CONFIG_BYTES = 64 << 20
KERAS_DEPTH = 16
LAYER_COUNT = 10_000  # an activation counts as one
SERIES_STEPS = 10_000
UNROLLED_LAYERS = 1_000_000
INPUT_WIDTH = 4_000_000  # each input has a name, and so costs more than a hidden unit
LAYER_WIDTH = 20_000_000
WINDOW_VALUES = 50_000_000
NETWORK_VALUES = 300_000_000  # BERT-base at 512 tokens fits
LINE_CHARACTERS = 16 << 20
IMAGE_PIXELS = 120_000_000
REQUEST_BYTES = 1 << 20
TRACE_VALUES = 2_000_000
EXACT_DIMENSION = 12_000  # of the largest matrix that is factored
STORED_BASELINE_VALUES = 500_000
CHANGEABLE_FEATURES = 1_000
SAMPLES = 1_000_000
ESTIMATED_HOURS = 4
