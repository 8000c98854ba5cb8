description: Apnea-ECG Database, in which eight records also have breathing
tested: no real file
channels:
  eeg: []
  ecg: [ECG]
  airflow: [Resp N]
  abdomen: [Resp A]
  thorax: [Resp C]
