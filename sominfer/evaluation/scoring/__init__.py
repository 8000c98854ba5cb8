"""From held-out answers to figures: metrics, their intervals, and verdicts."""
