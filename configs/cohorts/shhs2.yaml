# Sleep Heart Health Study, visit 2. Access is by agreement: https://sleepdata.org/datasets/shhs
# Written from the published documentation. It has met no real file.
preset: shhs2
source: ${data}/shhs/polysomnography/edfs/shhs2
labels:
  table: ${data}/shhs/datasets/shhs2-dataset-0.21.0.csv # the name holds the release
  encoding: latin-1 # reads any byte, should a comment column not be UTF-8
  id: nsrrid
  pattern: "shhs2-{id}"
  population: shhs # visit 1 has the same people under the same ids
