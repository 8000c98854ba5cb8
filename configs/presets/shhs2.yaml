description: Sleep Heart Health Study, visit 2
tested: no real file
channels:
  eeg: [EEG]
  ecg: [ECG]
  airflow: [Airflow, New Air, New A/F, Airflow-0, Airflow-1, AUX]
  abdomen: [Abdo Res]
  thorax: [Thor Res]
  spo2: [SaO2]
  eog: [EOG(L), EOG(R)]
  emg: [EMG]
