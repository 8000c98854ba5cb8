"""Fixed summaries of a night, the same for every label. Nothing here is learnt."""
