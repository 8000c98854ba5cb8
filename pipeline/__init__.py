"""Files and stores: readers, cohorts, label tables and ingest."""
