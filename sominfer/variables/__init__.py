"""The variables: their kinds, codings and graph."""
