# How samples become features. A change here ingests every recording again.

eeg:                    # power density in dB re 1 µV²/Hz, one column a second
  low_hz: 0.5
  high_hz: 32
  step_hz: 0.5
  window_s: 2           # a Hann window, centred on the middle of the second
  flat_s: 1             # masked: one value for this long
  clipped_share: 0.25   # masked: this share of a second at the end of the channel's range
  min_uv: 1             # masked: a swing under min_uv or over max_uv in every second
  max_uv: 5000          #   for disconnected_s
  disconnected_s: 5

ecg:
  low_hz: 0.5
  high_hz: 11
  step_hz: 0.5
  window_s: 2
  flat_s: 3
  clipped_share: 0.25
  min_uv: 20
  max_uv: 50000
  disconnected_s: 10

breathing:              # airflow, abdomen, thorax: minus the median, over the interquartile range
  rate_hz: 10
  limit: 20             # scaled values are cut off at plus and minus this
  flat_s: 30
  clipped_share: 0.5    # masked: this share of every second for clipped_s
  clipped_s: 10
  min_share: 0.05       # masked: under this share of the night's usual swing
  disconnected_s: 180   #   for longer than an apnoea lasts
