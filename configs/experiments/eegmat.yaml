# "Count quality" is a threshold on "Number of subtractions". Either gives the other away,
# so only the number is a variable.
cohorts: [configs/cohorts/eegmat.yaml]
variables:
  - {name: Age, kind: continuous}
  - {name: Gender, kind: binary}
  - {name: Number of subtractions, kind: continuous}
training:
  epochs: 40
evaluation:                   # 36 people are too few for one held-out split
  folds: 5
  repeats: 2
  leave_out_modalities: false
  training_shares: []
