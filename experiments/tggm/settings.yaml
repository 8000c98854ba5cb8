# A candidate is HIDDEN_SD/WEIGHT_DECAY. Each split picks one on its own validation rows.
schedules:
  small: &small --steps 1500 --batch-size 64 --candidates 0.05/0 0.1/0.05 0.2/0.3
  large: &large --steps 4000 --batch-size 128 --candidates 0.03/0 0.1/0.02
  largest: &largest --steps 6000 --batch-size 128 --candidates 0.03/0 0.1/0.02

regression:
  boston: {set: boston, hidden: 50, schedule: *small}
  concrete: {set: concrete, hidden: 50, schedule: *small}
  energy: {set: energy, hidden: 50, schedule: *small}
  kin8nm: {set: kin8nm, hidden: 50, schedule: *large}
  naval: {set: naval, hidden: 50, schedule: *large}
  power: {set: power, hidden: 50, schedule: *large}
  protein: {set: protein, hidden: 50, schedule: *largest}
  protein_100: {set: protein, hidden: 100, schedule: *largest}
  wine-red: {set: wine-red, hidden: 50, schedule: *small}
  yacht: {set: yacht, hidden: 50, schedule: *small}

classification:
  # Any .npz of x and y, or CSV with no header and the class last. From the checkout's root.
  file: out/tggm/mnist_5k.csv.gz
  schedule: --steps 400 --batch-size 128 --candidates 0.1/1 0.3/0.5
