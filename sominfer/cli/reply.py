"""One person's answers as the lines that `sominfer infer` prints."""

from sominfer.prediction.one_night import Reply


def describe(result: Reply, target: str | None) -> str:
    rows = []
    for name, answer in result["answers"].items():
        notes = [f"{level} {p:.0%}" for level, p in answer.get("probabilities", {}).items()]
        notes += [f"risk by {time}: {p:.1%}" for time, p in answer.get("risks", {}).items()]
        if "coverage" in answer:
            ends = f"{_number(answer['low'])} to {_number(answer['high'])}"
            notes.append(f"{100 * answer['coverage']:g}% interval {ends}")
        cut = f" (high is above {_number(answer['high_above'])})" if "high_above" in answer else ""
        value = "" if "risks" in answer else _number(answer["value"])
        rows.append((name, value, ", ".join(notes) + cut))
    names, values = (max(len(row[i]) for row in rows) for i in (0, 1))
    lines = [f"{name:<{names}}  {value:<{values}}  {note}".rstrip() for name, value, note in rows]
    if target:
        lines += ["", f"Learning each of these would remove this much of the variance of {target}:"]
        ranked = [
            f"{name:<{names}}  {fraction:.0%}" for name, fraction in result["measure_next"].items()
        ]
        lines += ranked or ["(nothing else is unknown)"]
    origin = "The model was trained on simulated data. " if result["simulated"] else ""
    return "\n".join([*lines, "", f"{origin}For research, not for diagnosis."])


def _number(value: object) -> str:
    return f"{float(f'{value:.4g}'):g}" if isinstance(value, float) else str(value)
