description: Osteoporotic Fractures in Men, sleep visits 1 and 2
tested: no real file
channels:
  eeg: [C4 minus A1, C4 minus M1, C4-A1, C4-M1]
  ecg: [ECG L minus ECG R, ECG L-ECG R]
  airflow: [Airflow]
  abdomen: [Abdominal, ABD]
  thorax: [Thoracic, Chest]
  spo2: [SaO2, SpO2]
  eog: [LOC minus A2, E1 minus M2, LOC-A2, E1-M2, ROC minus A1, E2 minus M1]
  emg: [L Chin minus R Chin, L Chin-R Chin]
annotations:
  events: {Unsure: hypopnoea}
