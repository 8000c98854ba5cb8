"""The names of files that hold rows. No pandas here, so that `--help` stays quick."""

TABLES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".xls", ".parquet", ".pq")
COHORTS = (".yaml", ".yml")
