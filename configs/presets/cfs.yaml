description: Cleveland Family Study
tested: no real file
channels:
  eeg: [C4 minus A1, C4 minus M1]
  ecg: [ECG1 minus ECG2]
  airflow: [Airflow]
  abdomen: [Abdo Effort]
  thorax: [Thor Effort]
