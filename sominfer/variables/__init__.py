"""The variables: their kinds, codings and graph."""

# Added to a standardised time to tell a network that it is censored: no time is half as large.
# It is here because the models may import no module that needs pandas.
CENSORED = 64.0
