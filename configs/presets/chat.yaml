description: Childhood Adenotonsillectomy Trial
tested: no real file
channels:
  eeg: [C4 minus M1]
  ecg: [ECG3 minus ECG1]
  airflow: [Airflow]
  abdomen: [ABD]
  thorax: [Chest]
  spo2: [SpO2, SaO2]
  eog: [E1 minus M2, E2 minus M1]
  emg: [Lchin minus Cchin, Rchin minus Cchin, Lchin minus Rchin]
annotations:
  events: {Unsure: mixed_apnoea}
