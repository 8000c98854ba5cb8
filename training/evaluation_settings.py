"""The `evaluation` block of an experiment."""

from typing import Annotated

from pydantic import Field, model_validator

from sominfer.settings import Settings


class Evaluation(Settings):
    """What the report holds. None of it changes the model.

    subsets: the sets of variables to infer together; by default each alone, then all at once.
    baselines: methods to set beside the model in the table by subset.
    groups: columns to break the results down by; by default the cohort and discrete covariates.
    confounds: columns that may give a label away, beside those that are found by their names.
    folds, repeats: cross-validate by person. 1 fold is the one held-out split, which is the default
        unless the cohort is small.
    bootstrap: the number of resamples of people.
    leave_out_modalities: retrain without each modality in turn.
    training_shares: retrain on these shares of the training people, for the learning curve.
    """

    subsets: Annotated[
        tuple[Annotated[tuple[str, ...], Field(min_length=1)], ...], Field(max_length=1024)
    ] = ()
    baselines: tuple[str, ...] = ()
    groups: Annotated[tuple[str, ...], Field(max_length=32)] | None = None
    confounds: Annotated[tuple[str, ...], Field(max_length=32)] = ()
    folds: Annotated[int, Field(ge=1, le=100)] | None = None
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    bootstrap: Annotated[int, Field(ge=200, le=20_000)] = 2000
    leave_out_modalities: bool = True
    training_shares: Annotated[
        tuple[Annotated[float, Field(gt=0, lt=1)], ...], Field(max_length=16)
    ] = (0.25, 0.5)

    @model_validator(mode="after")
    def _repeats_need_folds(self) -> "Evaluation":
        if self.repeats > 1 and self.folds in (None, 1):
            raise ValueError("repeats is for cross-validation. Set folds too, such as 5")
        return self
