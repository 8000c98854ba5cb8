# How samples become features. A change here ingests every recording again.

eeg:                    # Power density in dB re 1 µV²/Hz, one column a second.
  low_hz: 0.5
  high_hz: 32
  step_hz: 0.5
  window_s: 2           # a Hann window, centred on the second's middle
  flat_s: 1             # masked: one value for this long
  clipped_share: 0.25   # masked: this fraction of a second at the range's end
  min_uv: 1             # masked: an amplitude under min_uv
  max_uv: 5000          #   or over max_uv in every second
  disconnected_s: 5     #   for this long

ecg:                    # Power density in dB re 1 µV²/Hz, one column a second.
  low_hz: 0.5
  high_hz: 11
  step_hz: 0.5
  window_s: 2
  flat_s: 3
  clipped_share: 0.25
  min_uv: 20
  max_uv: 50000
  disconnected_s: 10

breathing:              # Traces of any sensor's make: minus the median, over the interquartile range.
  rate_hz: 10
  limit: 20             # values are cut off at plus and minus this
  flat_s: 30            # masked: one value for this long
  clipped_share: 0.5    # masked: this fraction of every second clipped
  clipped_s: 10         #   for this long
  min_share: 0.05       # masked: under this fraction of the usual amplitude
  disconnected_s: 180   #   for longer than an apnoea lasts
