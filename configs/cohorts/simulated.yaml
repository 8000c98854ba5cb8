# SIMULATED people, written by `sominfer simulate --out out/simulated`. Nobody was recorded.
source: out/simulated/edf
simulated: true
truth: out/simulated/truth.csv # lets the report show the best possible answers
labels:
  table: out/simulated/labels.csv
  id: id
