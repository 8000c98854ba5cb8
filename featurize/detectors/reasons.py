"""Why a signal is flagged. Stores keep these phrases and measures look for them: change none."""

REFUSED = "its channel cannot be used"
STAND_IN = "the first choice of lead cannot be used, so another is"
MOSTLY_MASKED = "most of it is unusable"
TOO_SLOW = "it is sampled too slowly for some measures"

GUESSED_UNIT = "its unit is guessed from its range"
DEFAULT_GAIN = "its header gives no gain"
BEYOND_RANGE = "it exceeds its header's range, so its scale is in doubt"
TOO_LARGE = "it is far too large, so its scale is wrong"
TOO_SMALL = "it is far too small, so its scale is wrong"

LINE = "it has a narrow spectral line"
HEARTBEAT = "the heartbeat shows in the EEG's {} band"
PACED = "it has a pacemaker's spikes"
FEW_NORMAL_BEATS = "most of it has no normal beats"
AT_FLOOR = "a fall reaches the floor of its header's range"
SPLIT_NIGHT = "CPAP runs for only part of the night"

UNCOUNTED_RECORDS = "the file holds more than its header counts"
LONG_GAP = "its files are hours apart"
UNPLACED_ANNOTATIONS = "a file of annotations has no start time, and is left out"
