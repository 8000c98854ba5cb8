# The SHHS2 experiment of Wang et al. (2019). The recordings need a data use agreement with the
# National Sleep Research Resource; configs/cohorts/shhs2.yaml says where they go.
cohorts: [configs/cohorts/shhs2.yaml]
modalities: [eeg, ecg, breathing] # the paper's input,
window: recording #                  from the first second to the last
model: {encoder: patch}
variables: # the SF-36 scores, each cut into low and high at its training mean
  - {name: pf_s2, binarize: mean, bounds: [0, 100]} # v1, physical functioning
  - {name: rp_s2, binarize: mean, bounds: [0, 100]} # v2, physical role limitation
  - {name: gh_s2, binarize: mean, bounds: [0, 100]} # v3, general health
  - {name: re_s2, binarize: mean, bounds: [0, 100]} # v4, emotional role limitation
  - {name: vt_s2, binarize: mean, bounds: [0, 100]} # v5, energy and fatigue
  - {name: mh_s2, binarize: mean, bounds: [0, 100]} # v6, emotional well-being
  - {name: sf_s2, binarize: mean, bounds: [0, 100]} # v7, social functioning
  - {name: bp_s2, binarize: mean, bounds: [0, 100]} # v8, pain
cbin: true # remove this line for the paper's BIN row
evaluation:
  subsets: # the paper's seven
    - [pf_s2, gh_s2]
    - [re_s2, vt_s2]
    - [pf_s2, gh_s2, mh_s2, sf_s2]
    - [rp_s2, mh_s2, sf_s2]
    - [gh_s2, vt_s2, bp_s2]
    - [re_s2, vt_s2, mh_s2]
    - [re_s2, mh_s2, sf_s2]
  baselines: [map, spen, espen, svae, dnade, prior_only, random_start, retrain]
  groups: [gender]
