# van Hees et al. (2018), https://doi.org/10.5281/zenodo.1252141: awake, from a consumer headset.
source: ${data}/epilepsy-guinea-bissau/records
channels:
  eeg: [O1]
  eeg2: [O2]
labels:
  table: ${data}/epilepsy-guinea-bissau/labels.csv
  id: record
