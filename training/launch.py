"""Who starts the ranks: Lightning on one node, or torchrun or srun on any number."""

import os
from typing import Any

from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import DDPStrategy

from sominfer.errors import SominferError
from sominfer.training.settings import Machine


def parallelism(machine: Machine) -> dict[str, Any]:
    """The Trainer's arguments for this machine."""
    cluster: ClusterEnvironment = LightningEnvironment()
    if machine.ranks == 1:
        return {"devices": 1, "plugins": [cluster]}
    if TorchElasticEnvironment.detect():
        cluster = TorchElasticEnvironment()
    elif _srun_tasks() > 1:
        # Lightning's own requeueing would resume any hpc_ckpt file that it finds.
        cluster = SLURMEnvironment(auto_requeue=False)
    return {
        "devices": machine.devices,
        "num_nodes": machine.num_nodes,
        "strategy": DDPStrategy(cluster_environment=cluster, broadcast_buffers=False),
    }


def check_launch(machine: Machine) -> None:
    """Refuse flags that disagree with the launcher. The ranks would hang, or each train alone."""
    if TorchElasticEnvironment.detect():
        launcher, started = "torchrun", int(os.environ["WORLD_SIZE"])
        on_each = os.environ["LOCAL_WORLD_SIZE"]
    elif (started := _srun_tasks()) > 1:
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


def _srun_tasks() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
