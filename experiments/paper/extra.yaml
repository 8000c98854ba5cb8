# SIMULATED people whom no model is trained on. Paths start at this folder.
name: paper-extra
source: ../../out/paper/extra/edf
store: ../../out/paper/extra.zarr
features: ../../configs/features.yaml
simulated: true
truth: ../../out/paper/extra/truth.csv
labels:
  table: ../../out/paper/extra/labels.csv
  id: id
