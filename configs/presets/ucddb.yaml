description: St. Vincent's University Hospital / University College Dublin Sleep Apnea Database
tested: the real label table and stage files; no real header
# The electrical channels have no unit. Unless their range tells one, each needs a `unit`.
channels:
  eeg: [C4A1, C3A2]
  ecg: [ECG]
  airflow: [Flow]
  abdomen: [abdo]
  thorax: [ribcage]
  spo2: [SpO2]
  eog: [Lefteye, RightEye]
  emg: [EMG]
annotations:
  stages: {"0": wake, "1": rem, "2": n1, "3": n2, "4": n3, "5": n3, "6": unscored, "7": unscored, "8": unscored}
