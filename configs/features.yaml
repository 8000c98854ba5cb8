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
  hum_fraction: 0.999   # masked: more of the variance is mains hum; 1: off
  movement_ratio: 4     # masked: fast, and this many times the usual size; 0: off
  partial: true         # a slower lead gives the bins that it has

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
  hum_fraction: 0.999
  movement_ratio: 4
  partial: true

breathing:              # Traces of any sensor's make: minus the median, over the interquartile range.
  rate_hz: 10
  limit: 20             # values are cut off at plus and minus this
  flat_s: 30            # masked: one value for this long
  clipped_share: 0.5    # masked: this fraction of every second clipped
  clipped_s: 10         #   for this long
  min_share: 0.05       # masked: under this fraction of the usual amplitude
  disconnected_s: 180   #   for longer than an apnoea lasts

spo2:                   # Each second's median in percent, with the oximeter's drop-outs masked.
  min_percent: 30       # The lowest true reading.
  max_percent: 100.5    # The highest true reading.
  max_step: 10          # The most true change in a second.
  ramp_step: 1.5        # The change a second beyond which a drop-out has a ramp.
  island_s: 30          # The longest dip between two jumps that is masked whole.
  plateaus: true        # Whether a false plateau at a floor or a ceiling is masked.

eog:                    # Power density in dB re 1 µV²/Hz, one column a second.
  low_hz: 0.5
  high_hz: 16
  step_hz: 0.5
  window_s: 2
  flat_s: 1
  clipped_share: 0.25
  min_uv: 1
  max_uv: 5000
  disconnected_s: 5
  hum_fraction: 0.999
  movement_ratio: 4
  partial: true

emg:                    # Each second's RMS above about 10 Hz, in dB re 1 µV.
  flat_s: 30            # masked: one value for this long
  clipped_share: 0.25   # masked: this fraction of a second at the range's end

heart:                  # An ECG lead's beats: their times, their shape, and the rate in each second.
  min_qrs_mv: 0.02      # The least QRS amplitude.
  min_qrs_fraction: 0.3 # The least QRS amplitude, over that of nearby beats.
  min_qrs_to_noise: 8   # The least amplitude of nearby beats, over the median absolute signal.
  pacing: true          # Whether to look past a pacemaker's spikes.

waves:                  # An EEG lead's spindles and slow waves, counted in each second.
  spindle_low_hz: 11    # The sigma band's lower edge.
  spindle_high_hz: 16   # Its upper edge.
  spindle_fraction: 0.4 # The least sigma power, over that at 4.5 to 30 Hz.
  spindle_of_total: 0.2 # The same in the 2 s around, over that at 1 to 30 Hz.
  spindle_ratio: 2      # The least sigma RMS, over its median in the 30 s around.
  spindle_min_s: 0.5    # The shortest spindle.
  spindle_max_s: 2.5    # The longest spindle.
  slow_trough_uv: 40    # The least depth of a trough.
  slow_min_uv: 75       # The least from trough to crest.
  slow_max_uv: 350      # The most from trough to crest.
  slow_min_s: 0.3       # The shortest negative half-wave.
  slow_max_s: 1.5       # The longest negative half-wave.
  either_polarity: true # Whether to invert a lead that then has more slow waves.
