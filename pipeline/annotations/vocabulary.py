"""What a label means. A bare number means nothing here: every system numbers its stages anew."""

import re
import unicodedata
from functools import lru_cache

from sominfer.featurize.scoring import EVENT_KINDS, STAGES, Stage

STAGE_LABELS = tuple(stage.label for stage in (*STAGES, Stage.UNSCORED))
MEANINGS = (*EVENT_KINDS, "lights_off", "lights_on", "ignore")

_STAGE = "(?:sleepstage|stage|sleep|stade|stadium)"
_NREM = f"(?:{_STAGE}?(?:n|nrem|nonrem)(?:sleep)?(?:stage)?n?|{_STAGE}s?|s)"
_STAGE_WORDS = {
    "wake": f"{_STAGE}?(?:w|wk|wake|awake|wakefulness|eveil|veille|wach|s0)(?:stage)?",
    "n1": f"{_NREM}1(?:sleep)?(?:stage)?",
    "n2": f"{_NREM}2(?:sleep)?(?:stage)?",
    "n3": f"{_NREM}[34](?:sleep)?(?:stage)?|{_STAGE}?(?:sws|slowwavesleep)",
    "rem": f"{_STAGE}?(?:r|rem|rapideyemovement)(?:sleep)?(?:stage)?"
    "|(?:s|sommeil)paradoxal|paradoxicalsleep",
    "unscored": rf"{_STAGE}?(?:\?|unscored|notscored|nostage|mt|movementtime)"
    f"|{_STAGE}(?:m|mvt|u|unknown|movement)",
}
# These are stages only where a stage is expected.
_NO_STAGE = re.compile("|na|nan|null|u|m|mvt|uns|unknown|missing|gap|movement|art|arti?e?fact")

_APNOEA = "(?:apno?ea|apnee|apnoe)s?"
_HYPOPNOEA = "(?:hypopno?ea|hypopnee|hypopnoe)s?"
_TYPES = {
    "obstructive": "(?:obstructive|obstruktive?|obs|obst)",
    "central": "(?:centrale?|zentrale?)",
    "mixed": "(?:mixed|mixte|gemischte?)",
}
_ANY_TYPE = f"(?:{'|'.join(_TYPES.values())})?"
_RESP = "(?:resp|respiratory|respiratoryevent)?"
_WITH = "(?:event|with(?:out)?arousal)?"
_SIDE = "(?:left|right|both|l|r)?"
_OTHER = (
    "(?:body)?position.*|(?:pos)?(?:supine|prone|left|right|upright)|dos|ventre|gauche|droite|debout",
    ".*snor(?:e|ing).*|ronflement.*|flowlimitation|limitationdedebit|flusslimitation",
    "periodicbreathing|.*cheynestokes.*|respiratoryparadox|paradox(?:ical)?breathing|.*hypoventilation",
    ".*(?:brady|tachy)cardi[ae]|arrhythmia.*|cardiac.*|ekgevents.*",
    ".*spindle.*|kcomplex|mcapa[123]|rapide?|movement|bodyevent|activity.*",
    "(?:bio)?cal(?:ibration)?s?|impedance.*|montage.*|(?:tech(?:nician)?)?notes?|comments?",
    "(?:start|stop|end)(?:of)?recording|recording(?:start|stop|end|resum)[a-z]*",
)
# The whole label must match, so that a technician's "no apnea seen" is not counted as one.
_EVENTS = {
    "lights_off": r"lig(?:ht|th)s?(?:off|out)\d*|lichtaus|lumieres?eteintes?",
    "lights_on": r"lig(?:ht|th)s?on\d*|lichtan|lumieres?allumees?",
    **{
        f"{name}_apnoea": f"{_RESP}(?:{word}(?:sleep)?{_APNOEA}|(?:{_APNOEA}|a){word}){_WITH}"
        for name, word in _TYPES.items()
    },
    "apnoea": f"{_RESP}(?:unclassified)?{_APNOEA}{_WITH}",
    "apnoea_minute": f"{_APNOEA}minute",
    "hypopnoea": rf"{_RESP}{_ANY_TYPE}{_HYPOPNOEA}{_ANY_TYPE}\d*{_WITH}"
    f"|h(?:{'|'.join(_TYPES.values())})",
    "rera": f"(?:arousal|{_RESP})rera(?:arousal)?|respiratoryeffortrelatedarousal",
    "arousal": "arousal(?!.*(?:end|stop|index)$).*|microeveil|(?:eeg|asda|micro|spontaneous"
    f"|external|resp|respiratory|p?lm[lrb]?|limb|snore|cortical|spo2|cardiac|flowlimitation"
    f"|{_APNOEA}|{_HYPOPNOEA})arousal(?:eeg)?",
    "desaturation": r"(?:spo2|sao2|oxygen|o2|relative)?desat(?:uration)?\d*",
    "limb_movement": f"{_SIDE}(?:(?:periodic)?(?:limb|leg)movements?|plms?|lm|mj){_SIDE}"
    "(?:isolated|periodic)?",
    "artefact": ".*art[ie]facts?|art[ie]fact.*|bad(?:acqskip|segment|boundary)?",
    "other": "|".join(_OTHER),
}
_SCORED_WORD = re.compile("apn|hypop|arous|desat|^stage|^sleepstage")
MOST_WORDS = 3


def _compiled(patterns: dict[str, str]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<{name}>{text})" for name, text in patterns.items()))


_STAGE_PATTERN = _compiled(_STAGE_WORDS)
_EVENT_PATTERN = _compiled(_EVENTS)


@lru_cache(maxsize=4096)
def key(label: str) -> str:
    """A label without case, accents, spaces and punctuation. 2, 02 and 2.0 are one code."""
    # EDF+ names an annotation's channel after "@@".
    text = unicodedata.normalize("NFKD", label.partition("@@")[0][:200]).casefold().strip()
    number = re.fullmatch(r"(?:\+|([-\u2212]))?0*(\d+)(?:[.,]0*|[.,](\d+))?", text)
    if not number:
        return "".join(letter for letter in text if letter.isalnum() or letter == "?")
    minus, whole, fraction = number.groups()
    code = f"{whole}.{fraction}" if fraction else whole
    return f"-{code}" if minus else code


def stage_named(label: str, expected: bool = False) -> str | None:
    """One of STAGE_LABELS, or None. `expected`: the label stands where only a stage can."""
    if found := _STAGE_PATTERN.fullmatch(key(label)):
        return found.lastgroup
    if expected and _NO_STAGE.fullmatch(key(label)):
        return "unscored"
    return None


def event_named(label: str) -> str | None:
    """One of MEANINGS, or None."""
    found = _EVENT_PATTERN.fullmatch(key(label))
    return found.lastgroup if found else None


def is_remark(label: str) -> bool:
    """Whether a label reads as a technician's sentence, and not as the name of anything scored."""
    words = re.findall(r"\w+", unicodedata.normalize("NFC", label))
    return len(words) > MOST_WORDS and not _SCORED_WORD.search(key(label))
