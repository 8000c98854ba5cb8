description: MIT-BIH Polysomnographic Database, whose EEG site differs between records
tested: the 18 real headers and stage files, without samples
channels:
  eeg: [EEG (C4-A1), EEG (C3-O1), EEG (O2-A1)]
  ecg: [ECG]
  airflow: [Resp (nasal)]
  abdomen: [Resp (abdominal), Resp (abdomen)]
  thorax: [Resp (chest), Resp (sum)]
  spo2: [SO2]
  eog: [EOG, EOG (right)]
  emg: [EMG]
