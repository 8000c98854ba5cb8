# BIDMC PPG and Respiration Dataset (Pimentel et al., 2017), https://doi.org/10.13026/C2208R
# 53 recordings of 8 minutes from 46 people in intensive care. Not a sleep study.
source: ${data}/bidmc
files: ["bidmc??.hea"]        # bidmcNNn.hea holds the monitor's numbers, not waveforms
physionet: bidmc/1.0.0
channels:
  eeg: []
  ecg: [II]
  airflow: []
  abdomen: []
  thorax: [RESP]              # thoracic impedance
require: [ecg, breathing]
labels:
  table: ${data}/bidmc/subjects.csv   # made from the headers' comments: see docs/results.md
  id: record
  person: patient             # three patients have several records
  missing: ["?"]
  replace:
    age: {"90+": "90"}        # ages over 89 are withheld, so 90 is a lower bound
