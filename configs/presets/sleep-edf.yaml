description: Sleep-EDF Expanded, which has no central EEG, no ECG and no belts
tested: five minutes of one real night
channels:
  eeg: [EEG Fpz-Cz]
  ecg: []
  airflow: [Resp oro-nasal]
  abdomen: []
  thorax: []
  spo2: []
  eog: [EOG horizontal]
  emg: [EMG submental]
