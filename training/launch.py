"""Who starts the ranks: Lightning on one node, or torchrun or srun on any number.

No torch here, so that a mistake in the flags is told at once.
"""

import os

from sominfer.errors import SominferError
from sominfer.training.settings import Machine


def check_launch(machine: Machine) -> None:
    """Refuse flags that disagree with the launcher. The ranks would hang, or each train alone."""
    if under_torchrun():
        launcher, started = "torchrun", int(os.environ["WORLD_SIZE"])
        on_each = os.environ["LOCAL_WORLD_SIZE"]
    elif (started := srun_tasks()) > 1:
        launcher, on_each = "srun", os.environ.get("SLURM_NTASKS_PER_NODE", "")
        if not on_each:
            raise SominferError(
                f"srun started {started} processes without --ntasks-per-node. Give that, in place "
                "of --ntasks, as the number of devices on each node."
            )
    elif machine.num_nodes > 1:
        raise SominferError(
            f"--num-nodes is {machine.num_nodes}, but nothing has started the other nodes. "
            "Add --srun in an sbatch job, or launch it with torchrun."
        )
    else:
        return
    if (started, on_each) != (machine.ranks, str(machine.devices)):
        raise SominferError(
            f"{launcher} started {started} processes, {on_each} on this node, but --devices is "
            f"{machine.devices} and --num-nodes is {machine.num_nodes}. Set --devices to the "
            "processes on each node, and --num-nodes to the nodes."
        )


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def srun_tasks() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
