description: Cleveland Family Study
tested: no real file
channels:
  eeg: [C4 minus A1, C4 minus M1]
  ecg: [ECG1 minus ECG2]
  airflow: [Airflow]
  abdomen: [Abdo Effort]
  thorax: [Thor Effort]
  spo2: [SpO2, SaO2]
  eog: [LOC minus A2, LOC minus M2, ROC minus A1, ROC minus M1]
  emg: [EMG1 minus EMG2, EMG1 minus EMG3]
