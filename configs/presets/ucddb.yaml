description: St. Vincent's University Hospital / University College Dublin Sleep Apnea Database
tested: no real recording; the real label table
channels:
  eeg: [C4A1, C3A2]
  ecg: [ECG]
  airflow: [Flow]
  abdomen: [abdo]
  thorax: [ribcage]
