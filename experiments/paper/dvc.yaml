# The experiments of Wang et al. (2019). A plain `dvc repro` runs none of them:
#     dvc repro experiments/paper/dvc.yaml            all
#     dvc repro experiments/paper/dvc.yaml:toy        one
# ${data} is the folder of real data, from params.yaml.
vars:
  - ../../params.yaml
stages:
  toy:
    wdir: ../..
    cmd: python experiments/paper/toy.py --out out/paper/toy
    deps: [experiments/paper/toy.py, experiments/paper/common.py, sominfer/models]
    outs: [out/paper/toy]
  convergence:
    wdir: ../..
    cmd: python experiments/paper/convergence.py --out out/paper/convergence
    deps:
      - experiments/paper/convergence.py
      - experiments/paper/common.py
      - sominfer/simulation/people.py
      - sominfer/models
    outs: [out/paper/convergence]
  dermatology_table:
    wdir: ../..
    cmd: >-
      python experiments/paper/dermatology_table.py "${data}/dermatology/dermatology.data"
      --out out/paper/dermatology.csv
    deps:
      - experiments/paper/dermatology_table.py
      - ${data}/dermatology/dermatology.data
    outs: [out/paper/dermatology.csv]
  dermatology:
    wdir: ../..
    cmd: >-
      python experiments/paper/dermatology.py configs/experiments/dermatology.yaml
      --out out/paper/dermatology
    deps:
      - experiments/paper/dermatology.py
      - experiments/paper/common.py
      - configs/experiments/dermatology.yaml
      - out/paper/dermatology.csv
      - sominfer/models
      - training
    outs: [out/paper/dermatology]
  extra_people:
    desc: Simulated people to judge on. Their seed is one that the default cohort does not use.
    wdir: ../..
    cmd:
      - sominfer simulate --out out/paper/extra --people 1500 --minutes ${simulation.minutes} --seed 1000
      - sominfer ingest experiments/paper/extra.yaml --out out/paper/extra.zarr
    deps: [experiments/paper/extra.yaml, configs/features.yaml, featurize, pipeline]
    outs:
      - out/paper/extra: {cache: false}
      - out/paper/extra.zarr: {cache: false, persist: true}
  simulated:
    wdir: ../..
    cmd: >-
      python experiments/paper/simulated.py configs/experiments/simulated.yaml
      experiments/paper/extra.yaml --seeds 1 --out out/paper/simulated
    deps:
      - experiments/paper/simulated.py
      - experiments/paper/common.py
      - configs/experiments/simulated.yaml
      - out/stores/simulated.zarr
      - out/simulated/labels.csv
      - out/paper/extra.zarr
      - out/paper/extra/labels.csv
      - sominfer/models
      - training
    outs: [out/paper/simulated]
