# nexplain contrib --config configs/wine.yaml
# Keys are option names, paths are relative to this file, and flags on the command line win.
weights: ../sample_models/wine/model.yaml
input: ../sample_models/wine/test.csv
label: cultivar

contrib:
  target: all
  top: 6
