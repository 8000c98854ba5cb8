"""What ingest would do with a cohort, before it is run."""
