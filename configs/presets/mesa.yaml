description: Multi-Ethnic Study of Atherosclerosis, sleep study
tested: no real file
channels:
  eeg: [EEG3]
  ecg: [EKG]
  airflow: [Flow]
  abdomen: [Abdo]
  thorax: [Thor]
  spo2: [SpO2]
  eog: [EOG-L, EOG-R]
  emg: [EMG]
annotations:
  events: {Unsure: hypopnoea}
