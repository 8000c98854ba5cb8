# `location` is left out: 46 of the 53 records are from one ward.
cohorts: [configs/cohorts/bidmc.yaml]
variables:
  - {name: age, kind: continuous}
  - {name: sex, kind: binary}
training:
  epochs: 40
evaluation:                   # 46 people are too few for one held-out split
  folds: 5
  repeats: 2
  leave_out_modalities: false
  training_shares: []
