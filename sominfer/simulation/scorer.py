"""Score a simulated night as a technician would, and write that as NSRR XML."""

from itertools import groupby
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.scoring import EPOCH_S
from sominfer.simulation.signals import DEEP, LIGHT, REM, WAKE, SimulatedNight

CONCEPTS = {WAKE: "Wake|0", LIGHT: "Stage 2 sleep|2", DEEP: "Stage 3 sleep|3", REM: "REM sleep|5"}
N1_CONCEPT = "Stage 1 sleep|1"
APNOEA_CONCEPT = "Obstructive apnea|Obstructive Apnea"
MIN_APNOEA_S = 10
CLOCK_TIME = "01.01.85 22.00.00"  # the EDF's start


def write_nsrr_xml(path: Path, night: SimulatedNight) -> None:
    root = ElementTree.Element("PSGAnnotation")
    ElementTree.SubElement(root, "SoftwareVersion").text = "Simulated by sominfer"
    ElementTree.SubElement(root, "EpochLength").text = str(EPOCH_S)
    ElementTree.SubElement(root, "SoughtEvent").text = "Obstructive apnea"
    events = ElementTree.SubElement(root, "ScoredEvents")

    def add(kind: str, concept: str, start_s: int, duration_s: int, **more: str) -> None:
        event = ElementTree.SubElement(events, "ScoredEvent")
        fields = {"EventType": kind, "EventConcept": concept}
        for tag, value in (fields | {"Start": start_s, "Duration": duration_s} | more).items():
            ElementTree.SubElement(event, tag).text = str(value)

    add("", "Recording Start Time", 0, night.stages.size, ClockTime=CLOCK_TIME)
    add("", "Lights Off", night.lights_off_s, 0)
    add("", "Lights On", night.stages.size, 0)
    for start_s, stop_s in night.apnoeas:
        if stop_s - start_s >= MIN_APNOEA_S:
            add("Respiratory|Respiratory", APNOEA_CONCEPT, start_s, stop_s - start_s)
    start_s = 0
    for concept, run in groupby(_epochs(night.stages)):
        duration_s = EPOCH_S * len(list(run))
        add("Stages|Stages", concept, start_s, duration_s)
        start_s += duration_s
    ElementTree.indent(root, space="")
    ElementTree.ElementTree(root).write(path, encoding="UTF-8", xml_declaration=True)


def _epochs(stages: NDArray[np.intp]) -> list[str]:
    """The stage that fills most of each epoch. A longer run of light sleep after wake opens in N1.

    The signals keep the true stages, so rounding to epochs takes nothing from a short night.
    """
    most = [int(np.bincount(epoch).argmax()) for epoch in stages.reshape(-1, EPOCH_S)]
    return [
        N1_CONCEPT if most[max(at - 1, 0) : at + 2] == [WAKE, LIGHT, LIGHT] else CONCEPTS[stage]
        for at, stage in enumerate(most)
    ]
