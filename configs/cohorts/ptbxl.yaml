# PTB-XL (Wagner et al., 2020), https://doi.org/10.13026/kfzx-aw45
# Ten-second clinical ECGs at 500 Hz, awake and resting. Not a sleep study.
source: ${data}/ptbxl/records
channels:
  ecg: [II]
  ecg2: [I]
require: [ecg]
labels:
  table: ${data}/ptbxl/labels.csv   # made by experiments/real/prepare.py
  id: record
  person: patient_id
  replace:
    age: {"300": "90", "300.0": "90"}   # 300 stands for 90 or over
