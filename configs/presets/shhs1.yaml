description: Sleep Heart Health Study, visit 1
tested: one real header, without samples
channels:
  eeg: [EEG]
  ecg: [ECG]
  airflow: [New Air, New A/F, Airflow, Airflow-0, Airflow-1, AUX]
  abdomen: [Abdo Res]
  thorax: [Thor Res]
  spo2: [SaO2]
  eog: [EOG(L), EOG(R)]
  emg: [EMG]
