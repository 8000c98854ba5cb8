description: Apnea-ECG Database, in which eight records also have breathing
tested: the 70 real ECG headers, without samples
channels:
  eeg: []
  ecg: [ECG]
  airflow: [Resp N]
  abdomen: [Resp A]
  thorax: [Resp C]
  spo2: [SpO2]
  eog: []
  emg: []
