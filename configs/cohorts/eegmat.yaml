# EEG During Mental Arithmetic Tasks (Zyma et al., 2019), https://doi.org/10.13026/C2JQ1P
# 36 awake people, each recorded at rest (_1) and while subtracting (_2). Not a sleep study.
source: ${data}/eegmat
files: ["Subject??_?.edf"]
exclude: ["full-montage/*"]   # second versions in some copies; PhysioNet's has none
physionet: eegmat/1.0.0
channels:
  eeg: [EEG C4]
  ecg: [ECG ECG]
  airflow: []
  abdomen: []
  thorax: []
require: [eeg, ecg]
labels:
  # The sex in the EDF headers contradicts this table, which is the published source.
  table: ${data}/eegmat/subject-info.csv
  id: Subject
  pattern: "{id}_?"           # both recordings take the one row, and so are one person
