# The Dermatology experiment of Wang et al. (2019): three biopsy findings from 12 clinical features.
# Data: N. Ilter and H. A. Güvenir (1998), UCI Machine Learning Repository, CC BY 4.0,
# https://doi.org/10.24432/C5FK5P. The original has no header. The stage that adds one is
# experiments/paper/dvc.yaml:dermatology_table, in the sominfer repository.
table: out/paper/dermatology.csv
covariates:
  - erythema
  - scaling
  - definite_borders
  - itching
  - koebner_phenomenon
  - polygonal_papules
  - follicular_papules
  - oral_mucosal_involvement
  - knee_and_elbow_involvement
  - scalp_involvement
  - family_history
  - age
variables:
  - {name: basal_layer_damage, levels: [0, 1, 2, 3]} # v1
  - {name: saw_tooth_retes, levels: [0, 1, 2, 3]} # v2
  - {name: rete_ridge_elongation, levels: [0, 1, 2, 3]} # v3
evaluation:
  folds: 5
  repeats: 2
  subsets:
    - [basal_layer_damage]
    - [saw_tooth_retes]
    - [basal_layer_damage, saw_tooth_retes]
    - [basal_layer_damage, rete_ridge_elongation]
    - [basal_layer_damage, saw_tooth_retes, rete_ridge_elongation]
  baselines: [map, retrain, random_forest, iterative_imputer]
