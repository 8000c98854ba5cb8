description: Childhood Adenotonsillectomy Trial
tested: no real file
channels:
  eeg: [C4 minus M1]
  ecg: [ECG3 minus ECG1]
  airflow: [Airflow]
  abdomen: [ABD]
  thorax: [Chest]
