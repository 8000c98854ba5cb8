# A candidate is HIDDEN_SD/WEIGHT_DECAY/LEARNING_RATE/SCALE. In each split, each of the three
# networks picks one on that split's validation rows.
candidates:
  few_rows: &few 0.05/0/0.03/each 0.1/0.05/0.03/each 0.2/0.3/0.03/each
  many_rows: &many 0.03/0/0.03/each 0.1/0.02/0.03/each 0.1/0.02/0.012/whiten

regression:
  boston: &small {set: boston, hidden: 50, steps: 1500, batch: 64, candidates: *few}
  concrete: {<<: *small, set: concrete}
  energy: {<<: *small, set: energy}
  wine-red: {<<: *small, set: wine-red}
  yacht: {<<: *small, set: yacht}
  kin8nm: &large {set: kin8nm, hidden: 50, steps: 4000, batch: 128, candidates: *many}
  naval: {<<: *large, set: naval}
  power: {<<: *large, set: power}
  protein: {<<: *large, set: protein, steps: 6000}

classification:
  # Any .npz of x and y, or CSV with no header and the class last. From the checkout's root.
  file: out/tggm/mnist_5k.csv.gz
  steps: 400
  batch: 128
  candidates: 0.1/1/0.005/shared 0.3/0.5/0.005/shared
