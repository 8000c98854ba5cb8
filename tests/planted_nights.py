"""Short simulated nights whose stages and events can be told from their waveforms."""

import edfio
import numpy as np

STAGE_HZ = {"W": 10, "N2": 5, "N3": 2}
EEG_HZ, FLOW_HZ = 25, 10


def channel(values, hz, label, unit="", limit=500):
    return edfio.EdfSignal(
        values, hz, label=label, physical_dimension=unit, physical_range=(-limit, limit)
    )


def write_night(folder, name, seed, epochs=24, scored=True, eeg_label="C4-M1", eeg_uv=30):
    """Each stage has its own rhythm, and the airflow stops in each apnoea."""
    random = np.random.default_rng(seed)
    stages = np.repeat(random.choice(list(STAGE_HZ), epochs // 2), 2)
    hz = np.repeat([STAGE_HZ[stage] for stage in stages], 30 * EEG_HZ)
    eeg = np.sin(2 * np.pi * np.cumsum(hz) / EEG_HZ) + 0.3 * random.normal(size=hz.size)
    seconds = 30 * epochs
    flow = np.sin(2 * np.pi * 0.25 * np.arange(seconds * FLOW_HZ) / FLOW_HZ)
    onsets = [start + random.integers(30) for start in range(20, seconds - 80, 90)]
    for onset in onsets:
        flow[onset * FLOW_HZ : (onset + 21) * FLOW_HZ] *= 0.1
    flow += 0.03 * random.normal(size=flow.size)

    folder.mkdir(exist_ok=True)
    signals = [
        channel(eeg_uv * eeg, EEG_HZ, eeg_label, "uV"),
        channel(flow, FLOW_HZ, "Flow", "", 5),
    ]
    edfio.Edf(signals).write(folder / f"{name}.edf")
    if scored:
        rows = [f"{stage}\t{30 * at}\t{30 * at + 30}" for at, stage in enumerate(stages)]
        rows += [f"obstructive_apnoea\t{onset}\t{onset + 21}" for onset in onsets]
        (folder / f"{name}.annot").write_text("\n".join(rows) + "\n")
    return list(stages), onsets
